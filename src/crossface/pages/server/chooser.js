// Choosing files: by the file input, by dropping them or by pasting them.

import { call } from "./api.js";
import { thumbnailOf } from "./cards.js";
import { counted, make, on } from "./dom.js";

export const nameOf = (files) =>
  files.length > 1 ? `${counted(files.length, "file")}, taken as one person` : files[0].name;

// Lists every file of a set with its picture, in place of the first one's large picture.
export async function showSet(list, files) {
  list.hidden = files.length < 2;
  const items = files.map(({ name }) => make("li", "", make("bdi", "file-name faint", name)));
  list.replaceChildren(...items);
  for (const [i, image] of list.hidden ? [] : files.entries()) {
    if (!items[i].isConnected) return;
    const preview = await call("POST", "preview", { image, side: 160 }).catch(() => ({}));
    items[i].prepend(thumbnailOf(preview.image));
  }
}

export const takePasted = (choose) =>
  on(document, "paste", ({ clipboardData }) =>
    document.querySelector("dialog[open]") ? null : choose([...clipboardData.files]),
  );

// Calls `choose` with the files that are picked in `input`, or dropped on `area`.
export function takeFiles(input, area, choose) {
  const highlight = (isOver) => input.parentElement.classList.toggle("dragging", isOver);
  on(input, "change", () => {
    const files = [...input.files];
    input.value = ""; // So that choosing the same file again starts afresh.
    return choose(files);
  });
  on(area, "dragover", () => highlight(true));
  on(area, "dragleave", () => highlight(false));
  on(area, "drop", (event) => {
    highlight(false);
    return choose([...event.dataTransfer.files]);
  });
}

// Otherwise the browser would leave the page to show a dropped file.
for (const type of ["dragover", "drop"]) on(document, type, (event) => event.preventDefault());
