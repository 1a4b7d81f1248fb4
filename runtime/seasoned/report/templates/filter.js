"use strict";
const PAGE = 25;
const [filters, search, arm, outcome, matches, more] =
  ["filters", "search", "arm", "outcome", "matches", "more"].map(id => document.getElementById(id));
const tasks = Array.from(document.querySelectorAll(".task"), card => ({
  card,
  text: Array.from(card.querySelectorAll("bdi"), part => part.textContent).join("\n").toLowerCase(),
  outcomes: card.dataset.outcomes.split(" "),
}));
let limit = PAGE;

function show() {
  const words = search.value.toLowerCase().split(/\s+/);
  let count = 0;
  for (const { card, text, outcomes } of tasks) {
    const match = (!arm.value || card.dataset.arm === arm.value)
      && (!outcome.value || outcomes.includes(outcome.value))
      && words.every(word => text.includes(word));
    if (match) count += 1;
    card.hidden = !match || count > limit;
  }
  matches.textContent = `${count.toLocaleString("en")} of ${tasks.length.toLocaleString("en")}`;
  more.hidden = count <= limit;
}

filters.addEventListener("input", () => { limit = PAGE; show(); });
more.addEventListener("click", () => { limit *= 4; show(); });
filters.hidden = false;
show();
