const byText = new Intl.Collator("en", { numeric: true }).compare;

function sortKey(cell) {
  if (!cell.textContent) return null;
  if (cell.dataset.value) return Number(cell.dataset.value);
  return cell.classList.contains("figure") ? parseFloat(cell.textContent) : cell.textContent;
}

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0], sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const rows = [...body.rows].map((row) => [sortKey(row.cells[heading.cellIndex]), row]);
    // Empty cells come last in either direction.
    rows.sort(([x], [y]) => (x === null) - (y === null) || sign * (typeof x === "number" ? x - y : byText(x, y)));
    for (const [, row] of rows) body.append(row);
  });
}

const filter = document.getElementById("filter");
filter.addEventListener("input", () => {
  const plain = (text) => text.toLowerCase().replaceAll("×", "x");
  const words = plain(filter.value).split(/\s+/), rows = [...document.querySelectorAll("#cases tbody tr")];
  for (const row of rows) {
    const text = plain([...row.querySelectorAll("td:not(.figure)")].map((cell) => cell.textContent).join(" "));
    row.hidden = !words.every((word) => text.includes(word));
  }
  document.getElementById("shown").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
});

for (const link of document.querySelectorAll("#cases td a")) {
  link.addEventListener("click", () => { document.querySelector(link.hash).open = true; });
}

// A long source is kept compressed until it is opened.
for (const source of document.querySelectorAll("pre[data-deflated]")) {
  source.parentNode.addEventListener("toggle", async () => {
    const bytes = Uint8Array.from(atob(source.dataset.deflated), (letter) => letter.charCodeAt(0));
    source.textContent = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
  }, { once: true });
}
