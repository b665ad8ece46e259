// Completes names in the fields, and fetches an answer's explanation when it is opened.
// Gradio makes and replaces elements as it likes, so every listener is on the document.
(() => {
  const list = Object.assign(document.createElement("ul"), { id: "suggestions", role: "listbox" });
  let field = null; // the input that the list belongs to
  let latest = 0; // an older request must not overwrite a newer one

  const kindOf = (input) =>
    ["entity", "relation"].find((kind) => input.matches?.(`.completes-${kind} input`));
  const active = () => list.querySelector("[aria-selected]");

  function close() {
    latest += 1;
    list.remove();
    field?.setAttribute("aria-expanded", "false");
    field?.removeAttribute("aria-activedescendant");
  }

  function option([label, description], index) {
    const item = Object.assign(document.createElement("li"), { id: `suggestion-${index}`, role: "option" });
    item.append(
      Object.assign(document.createElement("b"), { textContent: label }),
      Object.assign(document.createElement("small"), { textContent: description }),
    );
    return item;
  }

  async function suggest(input, typed) {
    const request = ++latest;
    const response = await fetch(`complete?${new URLSearchParams({ kind: kindOf(input), typed })}`);
    const found = response.ok ? await response.json() : [];
    if (request !== latest) return;
    if (!found.length) return close();
    field = input;
    field.role = "combobox";
    field.setAttribute("aria-controls", list.id);
    field.setAttribute("aria-expanded", "true");
    list.replaceChildren(...found.map(option));
    const box = input.getBoundingClientRect();
    list.style.cssText = `top: ${box.bottom + scrollY + 4}px; left: ${box.left + scrollX}px; width: ${box.width}px`;
    document.body.append(list);
    list.scrollTop = 0;
  }

  function choose(item) {
    field.value = item.firstChild.textContent;
    field.dispatchEvent(new Event("input", { bubbles: true }));
    close();
  }

  function move(step) {
    const items = [...list.children];
    const next = items.at((Math.max(items.indexOf(active()), step > 0 ? -1 : 0) + step) % items.length);
    active()?.removeAttribute("aria-selected");
    next.setAttribute("aria-selected", "true");
    next.scrollIntoView({ block: "nearest" });
    field.setAttribute("aria-activedescendant", next.id);
  }

  const listen = (type, listener) => document.addEventListener(type, listener, true);
  listen("input", ({ target }) => kindOf(target) && suggest(target, target.value));
  // Relations are few and their names hard to guess, so they are listed before anything is typed.
  listen("focusin", ({ target }) => {
    if (kindOf(target)) target.select();
    if (kindOf(target) === "relation") suggest(target, "");
  });
  listen("focusout", close);
  list.addEventListener("mousedown", (event) => event.preventDefault()); // the field keeps the focus
  list.addEventListener("click", ({ target }) => target.closest("li") && choose(target.closest("li")));
  listen("keydown", (event) => {
    if (event.isComposing) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (list.isConnected && (step || (event.key === "Enter" && active()))) {
      event.preventDefault();
      step ? move(step) : choose(active());
    } else if (["Enter", "Escape"].includes(event.key)) close();
  });

  async function explain(answer, waiting) {
    const url = (waiting.dataset.asked = answer.dataset.why);
    const response = await fetch(url).catch(() => null);
    const html = response?.ok ? await response.text() : "<p>No explanation came. Is the server running?</p>";
    if (answer.dataset.why === url) answer.querySelector(".why").innerHTML = html;
  }

  // Gradio reuses an open answer's element for the next query's, which fires no toggle event.
  new MutationObserver(() => {
    for (const waiting of document.querySelectorAll(".answer[open] .waiting")) {
      const answer = waiting.closest(".answer");
      if (waiting.dataset.asked !== answer.dataset.why) explain(answer, waiting);
    }
  }).observe(document, { subtree: true, childList: true, attributeFilter: ["open", "data-why", "class"] });
})();
