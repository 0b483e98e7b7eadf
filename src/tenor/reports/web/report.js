// Follows rows.js in a report's one script. The cells come by column, which names each column only once.
const { layout, cells, highlights } = JSON.parse(document.getElementById("data").textContent);
const rows = cells.score.map((_, number) => Object.fromEntries(layout.map(({ name }) => [name, cells[name][number]])));
new RowTable(document.getElementById("rows")).show(layout, rows, highlights);
