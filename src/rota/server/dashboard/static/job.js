// One job: why it waits, its attempts, and its output.
import { get, post } from "./api.js";
import { h } from "./dom.js";
import { Log } from "./log.js";
import * as p from "./parts.js";

// The server looks ahead to answer, which costs it more than the rest of the page.
const WHY_EVERY_S = 15;
const MOST_ROWS = 8;

export const jobPage = {
  async load(page) {
    const { kept, id } = page;
    const data = await get(`/ui/data/jobs/${Number(id)}`, { offset: page.query.offset });
    if (data.may_manage) kept.log ??= new Log(data.job.id, page);
    if (!data.job.counts.waiting) kept.why = kept.askAt = undefined;
    else if (p.now() > (kept.askAt ?? 0)) {
      const began = p.now();
      kept.askAt = Infinity;
      get(`/v1/jobs/${data.job.id}/why`, {}, page.leaving.signal)
        .then((why) => ((kept.why = why), page.draw()), console.warn)
        .finally(() => (kept.askAt = p.now() + Math.max(WHY_EVERY_S, 10 * (p.now() - began))));
    }
    return data;
  },
  draw(data, page) {
    const { job, roles, attempts } = data;
    const counts = Object.entries(job.counts).filter(([, count]) => count);
    const why = job.counts.waiting > 0 && page.kept.why;
    const hasSeveralTasks = p.sum(counts, ([, count]) => count) > 1;
    return [
      h("div.heading", h("h1", h("span.dim", `Job ${job.id}`), h("bdi", job.name), p.badge(job.state)), data.may_manage && !job.ended_at && cancel(job, page)),
      h("p.reason", { hidden: !job.reason || Boolean(why) }, p.sentence(job.reason)),
      h("p.reason", { hidden: !job.output_loss }, job.output_loss && `Some of its output was lost, as ${job.output_loss}.`),
      p.facts([
        ["User", job.user],
        ["Queue", p.short(job.queue)],
        ["Tasks", counts.map(([state, count]) => `${p.number(count)} ${state}`).join(", ")],
        ["Submitted", p.moment(job.submitted_at)],
        ["Waited", p.duration((job.started_at ?? job.ended_at ?? p.now()) - job.submitted_at)],
        ["Ran for", job.started_at && p.duration((job.ended_at ?? p.now()) - job.started_at)],
        ["Time limit", data.time_s && p.duration(data.time_s)],
        ["Priority", job.priority],
      ]),
      h("div", why && whyCard(why)),
      p.card("Roles", p.table(["Role", "Tasks#", "Each needs", "Command"], roles.map(roleRow))),
      h("div", attempts.length > 0 && p.card("Attempts", timeline(job, attempts), pages(data, page))),
      h("div", job.started_at && p.card("Output", page.kept.log?.draw(hasSeveralTasks) ?? p.empty("Only its owner, or an administrator, may read it."))),
    ];
  },
};

function cancel(job, page) {
  const done = () => (document.querySelector("main").focus(), page.refresh());
  const onclick = () =>
    confirm(`Cancel job ${job.id}?`) &&
    post(`/v1/jobs/${job.id}/cancel`).then(done, (error) => alert(p.sentence(error.message)));
  return h("button.danger", { onclick }, "Cancel job");
}

function roleRow({ name, tasks, min_tasks, size, command }) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const range = tasks === min_tasks ? p.number(tasks) : `${min_tasks} to ${tasks ?? "any"}`;
  return [name, range, p.amounts(size), command.length > 0 && h("code.command", command.map(quoted).join(" "))];
}

function whyCard(why) {
  const others = (title, jobs, total, headings = [], more = () => []) =>
    jobs.length > 0 && [
      h("h3", total > MOST_ROWS ? `${title} (${MOST_ROWS} of ${p.number(total)})` : title),
      p.table(
        ["Job", "Name", "User", "Queue", "Size", ...headings],
        jobs.slice(0, MOST_ROWS).map((each) => [p.jobLink(each.id), h("span.clipped", each.name), each.user, p.short(each.queue), p.amounts(each.size), ...more(each)]),
      ),
    ];
  const until = ({ until, reserved }) => [`${reserved ? "reserved; " : ""}${until ? p.moment(until) : "no time limit"}`];
  const start = why.start_at ? `By ${p.moment(why.start_at)}, in ${p.duration(why.start_at - p.now())}` : `Not known: ${why.no_start}`;
  const group = ({ names, count, reason }) => [p.number(count), p.sentence(reason ?? "has room"), p.commas(names.slice(0, 5).map(p.nodeLink))];
  return p.card(
    "Why it waits",
    h("p.reason", p.sentence(why.reason)),
    p.facts([
      ["Starts", start],
      ["Would start now", why.suggestions.map((each) => each.text).join("; or ")],
      ["Preempts", why.preempts.length > 0 && p.commas(why.preempts.map(p.jobLink))],
    ]),
    others("In its way", why.holders, why.holders_total, ["Until"], until),
    others("Ahead of it", why.ahead, why.ahead_total),
    why.nodes.length > 0 && [h("h3", "Nodes"), p.table(["Nodes#", "Why not", "Such as"], why.nodes.map(group))],
  );
}

function timeline(job, attempts) {
  const [from, to] = [job.submitted_at, job.ended_at ?? p.now()];
  const rows = attempts.map(({ task, allocated_at, attempt, outcome }) => {
    const lasted = (attempt.ended_at ?? to) - allocated_at;
    const vars = { from: p.percent(allocated_at - from, to - from), part: p.percent(lasted, to - from) };
    return [
      attempt.number > 1 ? `${task}, attempt ${attempt.number}` : task,
      p.nodeLink(attempt.node),
      attempt.gpus.join(", "),
      h("span.lane", { title: `From ${p.moment(allocated_at)}` }, h("span", { class: outcome, vars })),
      p.duration(lasted),
      [p.badge(outcome), h("span.why", { title: attempt.message }, outcome !== "succeeded" && attempt.message)],
    ];
  });
  const span = `${p.moment(from)} to ${job.ended_at ? p.moment(to) : "now"}`;
  return p.table(["Task", "Node", "GPUs", span, "Lasted#", "Result"], rows);
}

function pages({ next_offset }, page) {
  return h(
    "nav.pages",
    { "aria-label": "Pages of attempts" },
    h("a", { href: p.href(page.path), hidden: !page.query.offset }, "← First"),
    h("a", { href: p.href(page.path, { offset: next_offset }), hidden: !next_offset }, "More →"),
  );
}
