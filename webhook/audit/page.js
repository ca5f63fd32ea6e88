const collator = new Intl.Collator("en", { numeric: true });

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const ascending = heading.getAttribute("aria-sort") !== "ascending";
    const isCount = heading.classList.contains("requests");
    const rows = [...body.rows].map((row) => {
      const text = row.cells[heading.cellIndex].textContent;
      return { row, key: isCount ? text.replaceAll(",", "") : text };
    });
    rows.sort((a, b) => collator.compare(a.key, b.key) * (ascending ? 1 : -1));
    body.replaceChildren(...rows.map(({ row }) => row));
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  });
}
