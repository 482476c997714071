// Makes each heading of a sortable table a button. Undefined figures stay last either way.
for (const table of document.querySelectorAll("table[data-sortable]")) {
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator("en", { numeric: true });
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    const key = (row) => {
      const cell = row.cells[column];
      const text = cell.firstElementChild?.dataset.order ?? cell.textContent;
      return cell.matches(".num") ? parseFloat(text.replaceAll(",", "").replace("−", "-")) : text;
    };
    button.addEventListener("click", () => {
      const way = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", way > 0 ? "ascending" : "descending");
      const rows = [...table.tBodies[0].rows].map((row) => [key(row), row]);
      rows.sort(([a], [b]) =>
        typeof a === "string" ? way * collator.compare(a, b) : isNaN(a) - isNaN(b) || way * (a - b),
      );
      table.tBodies[0].append(...rows.map(([, row]) => row));
    });
  });
}
