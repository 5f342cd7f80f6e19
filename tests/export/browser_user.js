// A user's script beside an exported module. It makes each call, and gives the config that ran and the result's bytes.
async ({ calls, plainDevice, onGpu }) => {
  const { load } = await import("./tuned.js");
  const device = plainDevice ? await (await navigator.gpu.requestAdapter()).requestDevice() : undefined;
  const kernels = await load({ device }), results = {};
  const roles = { bias: "c", a_zero: "aZeroPoint", b_zero: "bZeroPoint" };

  async function withBuffers(kernel, given) {
    const { device } = kernels, buffers = {}, usage = GPUBufferUsage;
    for (const [role, { bytes }] of Object.entries(kernel.tensors)) {
      const size = Math.ceil(bytes / 16) * 16, padded = new Uint8Array(size);
      buffers[role] = device.createBuffer({ size, usage: usage.STORAGE | usage.COPY_SRC | usage.COPY_DST });
      padded.set(given[role]?.data ?? []);
      device.queue.writeBuffer(buffers[role], 0, padded);
    }
    const landing = device.createBuffer({ size: buffers.out.size, usage: usage.MAP_READ | usage.COPY_DST });
    const encoder = device.createCommandEncoder();
    kernel.encode(encoder, given.packed ? { ...buffers, b: given.b } : buffers, given);
    encoder.copyBufferToBuffer(buffers.out, 0, landing, 0, landing.size);
    device.queue.submit([encoder.finish()]);
    await landing.mapAsync(GPUMapMode.READ);
    return { data: new Uint8Array(landing.getMappedRange()) };
  }

  for (const { name, op, tensors: { out, ...inputs }, ...call } of calls) {
    const given = { ...call, transA: call.trans_a, transB: call.trans_b, k: call.diagonal };
    for (const [role, layout] of Object.entries(inputs)) {
      const data = new Uint8Array(await (await fetch(`${name}.${role}`)).arrayBuffer());
      given[roles[role] ?? role] = { ...layout, data };
    }
    if (call.packed && onGpu) given.b = kernels.pack(given.b, given); // Otherwise, each call packs.
    const kernel = await kernels.select(op, given);
    const y = await (
      onGpu ? withBuffers(kernel, given)
      : op === "Trilu" ? kernels.trilu(given.a, given)
      : kernels[{ Gemm: "gemm", MatMul: "matmul", MatMulInteger: "matmulInteger" }[op]](given.a, given.b, given)
    );
    results[name] = { config: kernel.config, bytes: [...new Uint8Array(y.data.buffer)] };
  }
  const other = { shape: [2, 2], data: new Float32Array(4) };
  return { results, refusal: await kernels.matmul(other, other).catch((error) => error.message) };
}
