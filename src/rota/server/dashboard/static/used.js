// What an attempt has really used over time, beside what it asked for.
import { h } from "./dom.js";
import * as p from "./parts.js";

export function usedCard({ number, size, used, started_at }) {
  if (!used) return false;
  const { series } = used;
  const charts = [
    chart("CPUs", series, started_at, (each) => each.cpus, size.cpus, p.number, `${p.duration(used.cpu_s)} of CPU time`),
    chart("Memory", series, started_at, (each) => each.mem_bytes, size.mem_bytes, p.bytes, `peak ${p.bytes(used.peak_mem_bytes)}`),
    used.gpu_percent != null &&
      chart("GPUs busy", series, started_at, (each) => each.gpu_percent ?? 0, 100, (value) => `${p.number(value)}%`, `mean ${used.gpu_percent}%`, p.count(size.gpus, "GPU")),
    used.peak_gpu_mem_bytes > 0 &&
      chart("GPU memory", series, started_at, (each) => each.gpu_mem_bytes ?? 0, 0, p.bytes, `peak ${p.bytes(used.peak_gpu_mem_bytes)}`, ""),
  ];
  return p.card(
    number > 1 ? `Measured use of attempt ${number}` : "Measured use",
    h("div.thirds", charts),
    used.peak_gpu_mem_bytes === 0 && h("p.dim", "It has used no GPU memory."),
    size.gpus > 0 && used.gpu_percent == null && h("p.dim", "Its GPUs' use is not measured, as the driver gives none."),
  );
}

function chart(title, series, since, value, asked, show, summary, askedInWords = asked ? show(asked) : "no limit") {
  const top = Math.max(asked, ...series.map(value)) || 1;
  const column = (each, at) => {
    const vars = { width: Math.max(0.001, each.at - (series[at - 1]?.at ?? since)) };
    return h("div.column", { vars, title: `${show(value(each))} until ${p.moment(each.at)}` }, h("span", { vars: { part: p.percent(value(each), top) } }));
  };
  return h(
    "figure",
    h("figcaption", h("b", title), ` ${summary}`, askedInWords && `; asked for ${askedInWords}`),
    series.length
      ? h(
          "div.chart.small",
          { role: "img", "aria-label": `${title} over time` },
          h("div.axis", [top, 0].map((each) => h("span", show(each)))),
          h("div.columns", series.map(column), asked > 0 && h("span.asked", { vars: { part: p.percent(asked, top) } })),
          h("div.times", h("span", p.moment(since)), h("span", p.moment(series.at(-1).at))),
        )
      : h("p.dim", "It has not run long enough to draw."),
  );
}
