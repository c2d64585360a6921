// A job's tasks, and the attempts of one of them.
import { h } from "./dom.js";
import { taskButtons } from "./job_buttons.js";
import * as p from "./parts.js";

const CAUSES = { time_limit: "time limit", out_of_memory: "out of memory", cannot_start: "could not start", lost: "node lost", gpu_fault: "GPU fault", over_gpu_share: "over its GPU share", stalled: "stalled" };

function timeline(job) {
  const [from, to] = [job.submitted_at, job.ended_at ?? p.now()];
  const bar = (start, end, state) => {
    const vars = { from: p.percent(start - from, to - from), part: p.percent((end ?? to) - start, to - from) };
    return [h("span.timeline", { title: `From ${p.moment(start)}` }, h("span", { class: state, vars })), p.duration((end ?? to) - start)];
  };
  return { headings: [`${p.moment(from)} to ${job.ended_at ? p.moment(to) : "now"}`, "Lasted#"], bar };
}

const taskBadge = ({ group, is_held }) => p.badge(is_held ? "held" : group.state);

export function tasksCard({ job, tasks, next_offset }, page) {
  const { headings, bar } = timeline(job);
  const settings = Object.keys(tasks[0]?.settings ?? {});
  const hasButtons = tasks.some((task) => task.actions.length);
  const row = (task) => {
    const { group } = task;
    return [
      h("a", { href: p.href(page.path, { ...page.query, task: task.name }) }, task.name),
      [taskBadge(task), CAUSES[group.cause] && h("span.why", CAUSES[group.cause])],
      ...settings.map((name) => h("span.setting", { title: task.settings[name] }, task.settings[name])),
      group.exit_code,
      group.attempt || "",
      group.node && p.nodeLink(group.node),
      group.gpus?.join(", "),
      ...(group.started_at ? bar(group.started_at, group.ended_at, group.state) : ["", ""]),
      ...(hasButtons ? [taskButtons(job, task, page)] : []),
    ];
  };
  const counts = Object.entries(job.counts).filter(([state, count]) => count || state === page.query.state);
  const states = [["", "All"], ...counts.map(([state, count]) => [state, `${p.number(count)} ${state}`])];
  const columns = ["Task", "State", ...settings, "Exit code#", "Attempts#", "Node", "GPUs", ...headings, ...(hasButtons ? [""] : [])];
  return p.card(
    "Tasks",
    p.choices("Tasks by state", { ...page, query: p.firstPage(page.query, "offset") }, "state", states),
    tasks.length ? p.table(columns, tasks.map(row)) : p.empty("No task is in that state."),
    p.pages(page, "offset", next_offset, ["First", "Previous", "Next"]),
  );
}

export function attemptsCard({ job, task }, isOne, page) {
  const { headings, bar } = timeline(job);
  const row = ({ allocated_at, attempt, outcome }) => [
    attempt.number > 1 ? `${task.name}, attempt ${attempt.number}` : task.name,
    p.nodeLink(attempt.node),
    attempt.gpus.join(", "),
    ...bar(allocated_at, attempt.ended_at, outcome),
    attempt.exit_code,
    [p.badge(outcome), h("span.why", { title: attempt.message }, outcome !== "succeeded" && attempt.message)],
  ];
  const list = p.href(page.path, { ...page.query, task: undefined, attempt: undefined });
  return p.card(
    isOne ? "Attempts" : `Task ${task.name}`,
    !isOne && h("div.heading", h("a.grows", { href: list }, "← All tasks"), taskBadge(task), taskButtons(job, task, page)),
    p.facts(Object.entries(task.settings)),
    task.attempts.length ? p.table(["Task", "Node", "GPUs", ...headings, "Exit code#", "Result"], task.attempts.map(row)) : p.empty("It has not run."),
    task.attempts[0]?.attempt.number > 1 && h("p.dim", p.withCode(`These are the latest. \`rota status ${job.id}\` has them all.`)),
  );
}
