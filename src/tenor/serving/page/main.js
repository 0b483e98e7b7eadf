// The page's flow: inputs become tasks, which run one after another, and the selected one is shown.
import { chosenInputs, chosenOptions, watchInputs } from "./inputs.js";
import { showPicker } from "./picker.js";
import { showResult, watchResult } from "./result.js";
import { $ } from "./settings.js";
import { askAgainAfter, signIn } from "./sign-in.js";
import { Task, together } from "./task.js";
import { showTasks } from "./task-list.js";

let tasks = [];
let allTogether = null;
let selected = null;
let running = null; // the AbortController of the queue

function fail(error) {
  askAgainAfter(error);
  $("problem").textContent = error.message;
  $("problem").scrollIntoView({ block: "nearest" });
}

function draw() {
  $("score-all").disabled = Boolean(running);
  $("cancel").hidden = !running;
  showTasks(allTogether ? [...tasks, allTogether] : tasks, selected, select);
  showPicker(selected, scoreAgain, fail);
  showResult(selected, join);
}

/** On a phone the result lies below the form, out of sight. */
function reveal() {
  const part = [$("result"), $("picker"), $("tasks")].find((element) => !element.hidden);
  if (part.getBoundingClientRect().top > innerHeight - 220) part.scrollIntoView({ block: "start" });
}

function select(task) {
  selected = task;
  draw();
  reveal();
}

function join() {
  const finished = tasks.filter((task) => task.file && task.state === "done");
  const wasSelected = selected === allTogether;
  allTogether = finished.length > 1 ? together(finished) : null;
  if (wasSelected) selected = allTogether ?? tasks[0];
  draw();
}

async function attempt(task, signal) {
  try {
    await task.run(signal, draw);
  } catch (error) {
    if (signal.aborted) return;
    Object.assign(task, { state: "failed", error: error.message });
    askAgainAfter(error);
    const labels = [...$("options").querySelectorAll("label")].map((label) => label.textContent.trim());
    if (labels.some((label) => error.message.includes(`“${label}”`))) $("options").open = true;
  }
}

async function runWaiting() {
  $("problem").textContent = "";
  if (running) return draw();
  const { signal } = (running = new AbortController());
  for (let task; (task = tasks.find(({ state }) => state === "waiting")); ) {
    await attempt(task, signal);
    if (signal.aborted) return;
    if (selected.state === "failed" && task.state !== "failed") selected = task;
    join();
    if (task === selected) reveal();
  }
  running = null;
  draw();
}

function cancel() {
  running?.abort();
  running = null;
  for (const task of tasks.filter(({ state }) => ["waiting", "running"].includes(state))) task.state = "cancelled";
  draw();
}

function scoreAgain(task) {
  task.state = "waiting";
  runWaiting();
}

/** What has been scored already, with the same options, is not sent again. */
function score() {
  const wanted = chosenInputs().map((input) => new Task(input, chosenOptions()));
  if (!wanted.length) return fail(new Error("Type a text or choose a file."));
  cancel();
  for (const task of wanted) {
    const earlier = tasks.find(({ file }) => file && file === task.file);
    if (earlier?.options.encoding === task.options.encoding) Object.assign(task, { preview: earlier?.preview, choice: earlier?.choice });
  }
  tasks = wanted.map((task) => tasks.find((old) => old.file && old.state === "done" && old.hasInputsOf(task)) ?? task);
  selected = tasks.find(({ state }) => state === "waiting") ?? tasks[0];
  join();
  runWaiting();
}

signIn();
watchInputs(score);
watchResult(fail);
$("cancel").addEventListener("click", cancel);
