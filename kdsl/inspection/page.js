const all = (selector, root = document) => [...root.querySelectorAll(selector)];
let picked = null;

function centre(row) {
  const pane = row.closest("article");
  pane.scrollTop = row.offsetTop - pane.clientHeight / 3;
  // Deeply nested ops would lie beyond the edge of a narrow pane.
  const indent = row.textContent.search(/\S/);
  pane.scrollLeft = Math.max(0, indent - 4) * parseFloat(getComputedStyle(row).fontSize) * 0.6;
}

// The first of each run of marked rows that can be seen.
const stops = (section) =>
  all(".marked", section).filter((row) => row.checkVisibility() && !row.previousElementSibling?.matches(".marked"));

function pick(line, clicked) {
  picked = line;
  for (const row of all(".marked")) row.classList.remove("marked");
  for (const row of all(`[data-line="${line}"], [data-from~="${line}"]`)) row.classList.add("marked");
  for (const section of all("section")) {
    const button = section.querySelector("button");
    const count = all(".marked", section).length;
    button.hidden = line === null || section.id === "source";
    button.disabled = !count;
    button.textContent = count === 1 ? "1 line" : `${count} lines`;
    button.title = "Go to the next";
    button.value = 0;
    const [first] = stops(section);
    if (first && !section.contains(clicked)) centre(first);
  }
}

function pickFrom(target) {
  const row = target.closest("[data-line], [data-from]");
  if (!row) return;
  const line = row.dataset.line ?? row.dataset.from.split(" ").at(-1);
  pick(line === picked ? null : line, row);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("h2 button")) {
    const rows = stops(target.closest("section"));
    if (rows.length) centre(rows[(target.value = (Number(target.value) + 1) % rows.length)]);
  } else if (getSelection().isCollapsed) {
    pickFrom(target);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") pick(null, null);
  if ((event.key === "Enter" || event.key === " ") && event.target.matches("[data-line]")) {
    event.preventDefault();
    pickFrom(event.target);
  }
});

for (const box of all("nav input")) {
  const section = document.getElementById(box.name);
  if (!section) continue;
  section.hidden = !box.checked;
  box.addEventListener("change", () => {
    section.hidden = !box.checked;
    section.scrollIntoView({ block: "nearest", inline: "nearest" });
    const [first] = stops(section);
    if (first) centre(first);
  });
}
