// A rule's values over the time picker's range, and when it would have fired.

import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Schema } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { FORMATS, spell } from "../../format/alerts";
import { colorAt } from "../../format/colors";
import { counted, duration } from "../../format/quantity";
import { Chart } from "../../parts/chart/Chart";
import type { Line } from "../../parts/chart/data";
import { range } from "../../state/range";
import { AlertEntry } from "./AlertEntry";

const TYPING_MS = 400;

function linesOf({ lines, threshold }: Schema<"Preview">): Line[] {
  const own = lines.map(({ labels, points }, index) => ({
    label: spell(labels) || "Value",
    color: colorAt(index),
    points,
  }));
  if (threshold === null) return own;
  const times = new Set(lines.flatMap(({ points }) => points.map(([time]) => time)));
  const points = [...times]
    .sort((a, b) => a - b)
    .map((time): [number, number] => [time, threshold]);
  return [...own, { label: "Threshold", color: "#e5484d", points }];
}

export function Preview({
  name,
  rule,
}: {
  name: string | undefined;
  rule: Schema<"Rule">;
}): VNode | null {
  const typed = rule.expr || rule.aggregate ? JSON.stringify(rule) : "";
  const [asked, setAsked] = useState(typed);
  useEffect(() => {
    const timer = setTimeout(() => setAsked(typed), TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  const answer = useQuery("alerts/preview", asked ? { rule: asked, name, ...range() } : undefined);
  const { data } = answer;
  if (!asked) return null;
  return (
    <>
      <Chart
        title="Values"
        answer={answer}
        lines={linesOf}
        kind="levels"
        format={FORMATS[data?.unit ?? "number"]}
      />
      {data && (
        <section class="card" aria-label="Preview">
          <header>
            <h2>In this range it would have fired {counted(data.count, "time")}</h2>
            <span class="muted">Evaluated every {duration(data.step_ms)}</span>
          </header>
          <ul class="entries previewed">
            {data.alerts.map((alert) => (
              <AlertEntry key={`${alert.id}${alert.fired_at}`} alert={alert} isPreview />
            ))}
          </ul>
        </section>
      )}
    </>
  );
}
