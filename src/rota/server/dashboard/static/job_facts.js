// How a job stands, in a word and in figures.
import { h } from "./dom.js";
import * as p from "./parts.js";
import { queueTag } from "./queue_tag.js";

// These say more than "running" or "waiting" would.
const BY_REASON = { "no-progress": "silent", idle: "asleep", scheduled: "scheduled" };

export const taskCount = (job) => p.sum(Object.values(job.counts), Number);
export const stateBadge = (job) => p.badge(job.held_by && job.state === "waiting" ? "held" : (BY_REASON[job.reason_code] ?? job.state));

export function jobFacts(job, leaves) {
  const counts = Object.entries(job.counts).filter(([, count]) => count);
  return p.facts([
    ["User", job.user],
    ["Queue", queueTag(job.queue, leaves)],
    ["Presets", job.presets.join(", ")],
    ["Run of", job.run_of && ["schedule ", p.jobLink(job.run_of)]],
    ["Tasks", !job.schedule && counts.map(([state, count]) => `${p.number(count)} ${state}`).join(", ")],
    ["Submitted", p.moment(job.submitted_at)],
    ["Waited", !job.schedule && p.duration((job.started_at ?? job.ended_at ?? p.now()) - job.submitted_at)],
    ["Ran for", job.started_at && p.duration(job.ran_s)],
    ["Time limit", job.time_s && p.duration(job.time_s)],
    ["Last progress", job.progress_at && `${p.duration(p.now() - job.progress_at)} ago`],
    ["Stopped if silent for", job.stall_s && p.duration(job.stall_s)],
    ["Priority", job.priority],
  ]);
}

/** The address is text, because a browser that followed it would bring no token. */
export function serviceCard(job) {
  const { ready, problem, check, share, idle_s } = job.service;
  const answering = job.reason_code === "idle" ? "None; it is asleep until the next request" : `${ready} of ${p.count(job.gang ? 1 : taskCount(job), "task")}${problem ? `; ${problem}` : ""}`;
  const facts = [
    ["Address", job.url && h("code.address", job.url)],
    ["Ready", job.url && answering],
    ["Checked at", check],
    ["Shared with", share.join(", ")],
    ["Sleeps after", idle_s && `${p.duration(idle_s)} idle`],
  ];
  return p.card("Service", p.facts(facts), h("p.dim", "Its tasks are restarted after any exit, until it is cancelled."));
}

export function scheduleCard({ name, user, schedule, next_run_at, held_by }) {
  const next = held_by ? "None while it is held" : `${p.moment(next_run_at)}, in ${p.duration(next_run_at - p.now())}`;
  const facts = [
    ["When", schedule.when],
    ["Next run", next_run_at && next],
    ["Last run", schedule.last_run ? ["job ", p.jobLink(schedule.last_run)] : "None yet"],
  ];
  return p.card("Schedule", p.facts(facts), schedule.last_run && h("a", { href: p.href("jobs", { name, user: `"${user}"` }) }, "All jobs of this name"));
}
