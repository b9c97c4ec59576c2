// A trace's OTLP/JSON, as plain spans.

import type { Schema } from "../../api/types";
import { colorAt } from "../../format/colors";
import { textOf } from "../../format/text";

type Pairs = [string, unknown][];

export interface Span {
  /** Its id, with a suffix where senders gave one id to several spans. */
  key: string;
  id: string;
  parentId: string | undefined;
  name: string;
  service: string;
  color: string;
  /** In milliseconds, from the trace's start. */
  start: number;
  duration: number;
  failed: boolean;
  sent: Schema<"otlp.Span">;
  resource: Schema<"otlp.Resource"> | undefined;
  scope: Schema<"otlp.InstrumentationScope"> | undefined;
}

export interface Trace {
  /** By start. */
  spans: Span[];
  /** In Unix nanoseconds, which a number would round. */
  origin: bigint;
  duration: number;
}

const [STATUS_OK, STATUS_ERROR] = [1, 2];

/** The codes of gRPC that are the server's fault, by number or by name. */
const GRPC_ERROR =
  /^(2|4|1[2-5]|unknown|deadline_exceeded|unimplemented|internal|unavailable|data_loss)$/i;

function plain(value: Schema<"otlp.AnyValue"> = {}): unknown {
  const { stringValue, boolValue, intValue, doubleValue, bytesValue, arrayValue, kvlistValue } =
    value;
  if (arrayValue) return (arrayValue.values ?? []).map(plain);
  if (kvlistValue) return Object.fromEntries(pairs(kvlistValue.values));
  if (intValue && Number.isSafeInteger(Number(intValue))) return Number(intValue);
  return stringValue ?? boolValue ?? intValue ?? doubleValue ?? bytesValue ?? null;
}

export function pairs(attributes: Schema<"otlp.KeyValue">[] = []): Pairs {
  return attributes.map(({ key = "", value }) => [key, plain(value)]);
}

function attribute(attributes: Schema<"otlp.KeyValue">[] | undefined, key: string): unknown {
  return plain(attributes?.findLast((one) => one.key === key)?.value);
}

export function httpStatusOf({ attributes }: Schema<"otlp.Span">): number {
  return Number(
    attribute(attributes, "http.response.status_code") ?? attribute(attributes, "http.status_code"),
  );
}

/** Whether a span has failed, by the server's rule. The trace's OTLP does not carry the verdict. */
function hasFailed(span: Schema<"otlp.Span">): boolean {
  const { status, attributes } = span;
  if (status?.code === STATUS_OK) return false;
  const codes = ["rpc.grpc.status_code", "rpc.response.status_code"].map((key) =>
    textOf(attribute(attributes, key)),
  );
  return (
    status?.code === STATUS_ERROR ||
    httpStatusOf(span) >= 500 ||
    codes.some((code) => GRPC_ERROR.test(code))
  );
}

export function millisecondsSince(origin: bigint, nanoseconds = "0"): number {
  return Number(BigInt(nanoseconds) - origin) / 1e6;
}

export function readTrace({ resourceSpans = [] }: Schema<"otlp.ExportTraceServiceRequest">): Trace {
  const all = resourceSpans.flatMap(({ resource, scopeSpans = [] }) =>
    scopeSpans.flatMap(({ scope, spans = [] }) =>
      spans.map((sent) => ({ sent, resource, scope, began: BigInt(sent.startTimeUnixNano ?? 0) })),
    ),
  );
  all.sort((a, b) => Number(a.began - b.began));
  const origin = all[0]?.began ?? 0n;
  const [colors, repeats] = [new Map<string, string>(), new Map<string, number>()];

  const spans = all.map(({ sent, resource, scope, began }): Span => {
    const named = attribute(resource?.attributes, "service.name");
    const service = typeof named === "string" && named ? named : "unknown_service";
    const color = colors.get(service) ?? colorAt(colors.size);
    const { spanId: id = "", parentSpanId = "", name = "" } = sent;
    const repeat = repeats.get(id) ?? 0;
    colors.set(service, color);
    repeats.set(id, repeat + 1);
    return {
      ...{ id, name, service, color, sent, resource, scope },
      key: repeat ? `${id}-${repeat}` : id,
      parentId: /[^0]/.test(parentSpanId) ? parentSpanId : undefined,
      start: Number(began - origin) / 1e6,
      duration: Math.max(0, millisecondsSince(began, sent.endTimeUnixNano)),
      failed: hasFailed(sent),
    };
  });
  const duration = spans.reduce((end, span) => Math.max(end, span.start + span.duration), 0);
  return { spans, origin, duration };
}
