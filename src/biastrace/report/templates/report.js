const leadingNumber = (text) => parseFloat(text.replace(/[,<]/g, ""));

function sortBy(header) {
  const table = header.closest("table");
  const column = header.cellIndex;
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const asText = header.classList.contains("text");
  const cell = (row) => row.cells[column].textContent.trim();
  const rows = [...table.tBodies[0].rows].sort((a, b) => {
    if (asText) return sign * cell(a).localeCompare(cell(b), undefined, { numeric: true });
    const [x, y] = [leadingNumber(cell(a)), leadingNumber(cell(b))];
    // What is undefined goes last either way.
    return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : sign * (x - y);
  });
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  for (const row of rows) table.tBodies[0].append(row);
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}

// Paper cannot be clicked, so folded figures and warnings open for printing.
let opened = [];
addEventListener("beforeprint", () => {
  opened = [...document.querySelectorAll("details.printed:not([open])")];
  for (const details of opened) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of opened) details.open = false;
});
