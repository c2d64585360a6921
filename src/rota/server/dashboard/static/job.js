// One job: why it waits, its tasks, and the attempts, use and output of a chosen task.
import { get, Refusal } from "./api.js";
import { h } from "./dom.js";
import { jobButtons } from "./job_buttons.js";
import { jobFacts, scheduleCard, serviceCard, stateBadge, taskCount } from "./job_facts.js";
import { Log } from "./log.js";
import * as p from "./parts.js";
import { stacksCard } from "./stacks.js";
import { attemptsCard, tasksCard } from "./tasks.js";
import { usedCard } from "./used.js";
import { loadWhy, whyCard } from "./why.js";

export const jobPage = {
  async load(page) {
    if (!/^\d{1,15}$/.test(page.id)) throw new Refusal(404, "a job is named by its number");
    const { state, offset, task, attempt } = page.query;
    const data = await get(`/ui/data/jobs/${page.id}`, { state, offset, task }, { patienceS: page.kept.isLarge === false ? undefined : 20 });
    page.kept.isLarge = taskCount(data.job) > 1000;
    page.kept.log?.catchUp(data.job);
    const waitsByDesign = data.job.schedule || data.job.reason_code === "idle";
    const why = data.job.counts.waiting > 0 && !waitsByDesign && (await loadWhy(data.job.id, page));
    const attempts = data.task?.attempts.map((each) => each.attempt) ?? [];
    return { ...data, why, attempt: attempts.find((each) => String(each.number) === attempt), latest: attempts.at(-1) };
  },
  draw(data, page) {
    const { job, leaves, task, why } = data;
    const isOne = taskCount(job) === 1;
    const stacks = data.has_stacks && stacksCard(job, isOne ? undefined : task?.name, page);
    const isSilent = job.reason_code === "no-progress";
    // Each part keeps its place, and so its focus and scrolling, as others come and go.
    const parts = [
      isSilent && stacks,
      job.service && serviceCard(job),
      job.schedule && scheduleCard(job),
      why && whyCard(why, page.kept.forecast, leaves),
      data.ports.length > 0 && portsCard(job, data.ports),
      p.card("Roles", p.table(["Role", "Tasks#", "Each needs", "Command"], job.roles.map(roleRow))),
      !isOne && !task && !job.schedule && tasksCard(data, page),
      task && (!isOne || task.attempts.length > 0) && attemptsCard(data, isOne, page),
      data.latest && usedCard(data.attempt ?? data.latest),
      (task ? data.latest : job.started_at) && outputCard(data, isOne, page),
      !isSilent && stacks,
    ];
    return [
      h("div.heading", h("h1", h("span.dim", `Job ${job.id}`), h("bdi", job.name), stateBadge(job)), jobButtons(job, data.actions, page)),
      h("p.reason", { hidden: !job.reason || (why && !isSilent) }, p.withCode(p.sentence(job.reason))),
      h("p.reason", { hidden: !job.output_loss }, job.output_loss && `Some of its output was lost, as ${job.output_loss}.`),
      jobFacts(job, leaves),
      parts.map((part) => h("div", part)),
    ];
  },
};

function roleRow({ name, tasks, min_tasks, size, command }) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const range = tasks === min_tasks ? p.number(tasks) : `${min_tasks} to ${tasks ?? "any"}`;
  return [name, range, p.amounts(size), command.length > 0 && h("code.command", command.map(quoted).join(" "))];
}

function portsCard(job, ports) {
  const row = ({ task, name, host, port }) => {
    const place = `${host.includes(":") ? `[${host}]` : host}:${port}`;
    return [name, task, h("a", { href: `http://${place}/`, target: "_blank", rel: "noreferrer" }, place)];
  };
  const hint = `If your browser cannot reach the node, \`rota forward ${job.id}\` brings the port to your machine.`;
  return p.card("Ports", p.table(["Name", "Task", "Address"], ports.map(row)), h("p.dim", p.withCode(hint)));
}

function outputCard({ job, task, attempt, may_manage }, isOne, page) {
  if (!may_manage) return p.card("Output", p.empty("Only its owner, or an administrator, may read it."));
  const { kept } = page;
  const which = { task: task?.name, attempt: attempt?.number };
  if (JSON.stringify(which) !== JSON.stringify(kept.log?.which)) {
    kept.log?.close();
    kept.log = new Log(job.id, which, (isOne || !task) && !attempt, page);
  }
  const numbers = task?.attempts.length > 1 ? task.attempts.slice(-10).map((each) => [each.attempt.number, `Attempt ${each.attempt.number}`]) : [];
  return p.card(task || isOne ? "Output" : "Output of all tasks", p.choices("Attempt", page, "attempt", [["", "All attempts"], ...numbers]), kept.log.draw(!task));
}
