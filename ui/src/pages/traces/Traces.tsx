import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { useQuery } from "../../api/useQuery";
import { excludes } from "../../format/condition";
import { Empty } from "../../parts/Empty";
import { AttributeFilter, Chips } from "../../parts/filters/attributes";
import { Combo, matching } from "../../parts/filters/Combo";
import { DurationField, Select, ServiceSelect, useDraft } from "../../parts/filters/fields";
import { Loaded } from "../../parts/Loaded";
import { More } from "../../parts/More";
import { subject } from "../../state/range";
import { choice, go, param, params } from "../../state/route";
import { TraceTable } from "./TraceTable";

const STATUSES = { "": "Any status", error: "Failed", ok: "No span failed" };

export function Traces(): VNode {
  const filters = {
    name: param("name"),
    endpoint: param("endpoint"),
    status: choice("status", ["error", "ok"]),
    min_duration: param("min_duration"),
    max_duration: param("max_duration"),
    attr: params("attr"),
  };
  const answer = useQuery("traces", { ...subject(), ...filters });
  const rows = answer.pages.flatMap((page) => page.traces);
  return (
    <div class="page">
      <h1 class="unseen">Traces</h1>
      <div class="filters">
        <ServiceSelect />
        <Select name="status" label="Status" options={Object.entries(STATUSES)} />
        <NameFilter />
        <DurationField name="min_duration" label="Min duration" />
        <DurationField name="max_duration" label="Max duration" />
        <AttributeFilter signal="traces" />
      </div>
      <Chips of={{ endpoint: "endpoint: ", attr: "" }} />
      {filters.attr.some(excludes) && (
        <p class="hint">
          <code>!=</code> leaves out a whole trace if any of its spans has that value.
        </p>
      )}
      <section class="card">
        <Loaded answer={answer}>
          {() =>
            rows.length ? (
              <TraceTable label="Traces" rows={rows} show={filters.endpoint ?? filters.name} />
            ) : (
              !answer.more && (
                <Empty what="traces" filters={Object.keys(filters)}>
                  One span must meet all the filters, but <code>!=</code> and “No span failed” must
                  hold for every span. A name must be whole.
                </Empty>
              )
            )
          }
        </Loaded>
        <More answer={answer} endless />
      </section>
    </div>
  );
}

function NameFilter(): VNode {
  const [text, setText] = useDraft("name");
  const [active, setActive] = useState(false);
  const { data } = useQuery("endpoints", active ? { ...subject(), limit: 1000 } : undefined, {
    hold: true,
  });
  const names = [...new Set(data?.endpoints.map(({ name }) => name))];
  const onActive = (active: boolean) => {
    setActive(active);
    if (!active && text !== (param("name") ?? "")) go({ name: text });
  };
  return (
    <Combo
      label="Span or endpoint name"
      text={text}
      options={matching(names, text)}
      onText={setText}
      onActive={onActive}
      onPick={(name) => go({ name })}
    />
  );
}
