// Conveniences only: every page works without this script.

// The server would cut off an upload over its limit, and the browser would not say why.
for (const input of document.querySelectorAll("input[data-megabytes]")) {
  input.addEventListener("change", () => {
    const limit = Number(input.dataset.megabytes);
    const bytes = [...input.files].reduce((sum, file) => sum + file.size, 0);
    input.setCustomValidity(bytes > limit * 1e6 ? `Send at most ${limit} MB at a time.` : "");
  });
}

// Checking a large file takes a while, and a second click would send it again.
for (const form of document.querySelectorAll("form[data-busy]")) {
  const button = form.querySelector("button");
  const idleLabel = button.textContent;
  const setBusy = (isBusy) => Object.assign(button, { disabled: isBusy, textContent: isBusy ? form.dataset.busy : idleLabel });
  form.addEventListener("submit", () => setBusy(true));
  window.addEventListener("pageshow", () => setBusy(false));
}

// Enter would press the form's first button, and ignore the date.
document.getElementById("until")?.addEventListener("keydown", (event) => {
  const button = event.target.form.querySelector("button[value=silenced]");
  if (event.key === "Enter" && button) {
    event.preventDefault();
    button.click();
  }
});

const calculator = document.querySelector("form[data-calculator]");
if (calculator) {
  const answer = document.getElementById("answer");
  const answerSummary = document.getElementById("answer-summary");
  const selector = document.getElementById("model");
  let timer;
  let latestRequestId = 0;

  const hasModelChanged = () => selector.value !== document.getElementById("questions").dataset.model;

  const fetchHtml = async (isAnswerOnly) => {
    const body = new URLSearchParams(new FormData(calculator));
    if (isAnswerOnly) body.set("answer_only", "1");
    try {
      const response = await fetch(calculator.action, { method: "POST", body, redirect: "error" });
      return response.ok ? await response.text() : null;
    } catch {
      return null; // offline, or signed out
    }
  };

  const updateAnswer = async () => {
    const requestId = latestRequestId;
    const isAnswerOnly = !hasModelChanged();
    const html = await fetchHtml(isAnswerOnly);
    if (requestId !== latestRequestId) return;
    // A risk for values that are no longer on the form must never be left showing.
    if (html === null) answer.textContent = "No answer: reload the page, and sign in if asked.";
    else if (isAnswerOnly) answer.innerHTML = html;
    else {
      const page = new DOMParser().parseFromString(html, "text/html");
      document.getElementById("questions").replaceWith(page.getElementById("questions"));
      answer.innerHTML = page.getElementById("answer").innerHTML;
    }
    answerSummary.textContent = answer.querySelector("[data-summary]")?.dataset.summary ?? answer.textContent;
  };

  const scheduleUpdate = () => {
    latestRequestId += 1;
    answerSummary.textContent = "Working it out…";
    if (hasModelChanged()) answer.textContent = answerSummary.textContent;
    clearTimeout(timer);
    timer = setTimeout(updateAnswer, 250);
  };
  calculator.addEventListener("input", scheduleUpdate);

  // On a slow connection, typing can start before this script has loaded.
  const isEdited = (input) => input.value !== input.defaultValue || input.checked !== input.defaultChecked;
  if (hasModelChanged() || [...calculator.querySelectorAll("input")].some(isEdited)) scheduleUpdate();
}
