// Elements, messages and questions. Names and metadata reach a page only as text, never as markup.

export const $ = (id) => document.getElementById(id);
export const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

let messageTimer;

export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

export function makeButton(text, label, action) {
  const button = make("button", "", text);
  button.type = "button";
  button.setAttribute("aria-label", label);
  on(button, "click", () => action(button));
  return button;
}

// A problem stays until the next click. As a popover, it shows above an open dialog too.
export function tell(text, isProblem = false) {
  const message = $("message");
  message.textContent = sentence(text);
  message.classList.toggle("problem", isProblem);
  message.togglePopover(false);
  message.togglePopover(true);
  clearTimeout(messageTimer);
  if (!isProblem) messageTimer = setTimeout(() => message.togglePopover(false), 6000);
}

export function on(target, type, handler) {
  target.addEventListener(type, async (event) => {
    if (type === "submit") event.preventDefault();
    try {
      await handler(event);
    } catch (error) {
      tell(error.message, true);
    }
  });
}

// While `work` runs, the button says so and does nothing. Disabling it would lose the focus.
export async function busy(button, text, work) {
  if (button.ariaDisabled) return;
  const label = button.textContent;
  Object.assign(button, { ariaDisabled: true, textContent: text });
  try {
    await work();
  } finally {
    Object.assign(button, { ariaDisabled: null, textContent: label });
  }
}

// Opens a dialog, and gives the value of the button that closed it.
export function answerOf(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answered) =>
    dialog.addEventListener("close", () => answered(dialog.returnValue), { once: true }),
  );
}

export async function ask(title, text, action, cards = []) {
  $("question-title").textContent = title;
  $("question-text").textContent = text;
  $("question-yes").textContent = action;
  $("question-faces").replaceChildren(...cards);
  const answer = await answerOf($("question"));
  $("question-faces").replaceChildren();
  return answer === "yes";
}

export function offerViews(select, views) {
  const chosen = select.value;
  const options = [...new Set(views)].map((view) => new Option(view));
  select.replaceChildren(select.options[0], ...options);
  select.value = views.includes(chosen) ? chosen : "";
}

export function showView(select, view) {
  select.options[0].text = view && !select.value ? `${view} (auto)` : "Automatic";
}

export function showVerdict(text, kind = "") {
  $("verdict").className = `verdict ${kind}`;
  $("verdict").textContent = sentence(text);
}
