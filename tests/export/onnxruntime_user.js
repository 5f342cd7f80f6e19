// A user's program beside an exported model. It prints two errors, and then the results of the model and its input.
const path = require("node:path");

const register = () => process.dlopen({ exports: {} }, path.resolve("libtuned.so"));
const failureOf = (action) => Promise.resolve().then(action).then(() => "", (error) => error.message);

async function main() {
  const { dims, data } = JSON.parse(process.argv[2]);
  const tooEarly = await failureOf(register);
  const ort = require("onnxruntime-node");
  const run = async (model) => {
    const session = await ort.InferenceSession.create(model);
    return [...(await session.run({ x: new ort.Tensor("float32", data, dims) })).y.data];
  };
  const unregistered = await failureOf(() => run("model.onnx"));
  register();
  register(); // As two modules of one program may.
  console.log(JSON.stringify([tooEarly, unregistered, await run("model.onnx"), await run("../model.onnx")]));
}

main();
