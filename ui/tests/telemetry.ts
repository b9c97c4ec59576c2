// Short ways to write OTLP/JSON. Times are in seconds before the test began.

const START = Date.now();

const nanos = (ago: number) => String(BigInt(START) * 1_000_000n - BigInt(Math.round(ago * 1e9)));

export const traceId = (number: number) => number.toString(16).padStart(32, "a");
export const spanId = (number: number) => number.toString(16).padStart(16, "0");

function value(plain) {
  if (typeof plain === "string") return { stringValue: plain };
  if (Array.isArray(plain)) return { arrayValue: { values: plain.map(value) } };
  if (typeof plain === "object") return { kvlistValue: { values: attributes(plain) } };
  return { intValue: String(plain) };
}

export const attributes = (pairs = {}) =>
  Object.entries(pairs).map(([key, plain]) => ({ key, value: value(plain) }));

const resource = (service, pairs = {}) => ({
  attributes: attributes({ "service.name": service, ...pairs }),
});

export function spans(service: string, list) {
  const span = ({
    trace,
    id = 1,
    parent,
    name = "work",
    ago = 60,
    ms = 10,
    error,
    attrs,
    ...rest
  }) => ({
    traceId: traceId(trace),
    spanId: spanId(id),
    parentSpanId: parent && spanId(parent),
    name,
    startTimeUnixNano: nanos(ago),
    endTimeUnixNano: nanos(ago - ms / 1000),
    status: error && { code: 2, message: error },
    attributes: attributes(attrs),
    ...rest,
  });
  return {
    resourceSpans: [{ resource: resource(service), scopeSpans: [{ spans: list.map(span) }] }],
  };
}

export function exception(type: string, message: string, stacktrace: string, ago = 60) {
  const pairs = {
    "exception.type": type,
    "exception.message": message,
    "exception.stacktrace": stacktrace,
  };
  return { name: "exception", timeUnixNano: nanos(ago), attributes: attributes(pairs) };
}

export function logs(service: string, list, resourcePairs = {}, logger = "") {
  const log = ({ body, ago = 60, severity = "INFO", trace, span, attrs }) => ({
    timeUnixNano: nanos(ago),
    severityText: severity,
    body: value(body),
    traceId: trace && traceId(trace),
    spanId: span && spanId(span),
    attributes: attributes(attrs),
  });
  const scopeLogs = [{ scope: { name: logger }, logRecords: list.map(log) }];
  return { resourceLogs: [{ resource: resource(service, resourcePairs), scopeLogs }] };
}

/** A point a minute for ten minutes, each with the fields that `point` gives for its minute. */
export function metric(
  service: string,
  name: string,
  unit: string,
  [kind, fields],
  point,
  attrs = {},
) {
  const dataPoints = times(10, (minute) => ({
    timeUnixNano: nanos(60 * (10 - minute)),
    attributes: attributes(attrs),
    ...point(minute),
  }));
  const metrics = [{ name, unit, [kind]: { dataPoints, ...fields } }];
  return { resourceMetrics: [{ resource: resource(service), scopeMetrics: [{ metrics }] }] };
}

export const times = (length: number, make) => Array.from({ length }, (_, index) => make(index));

/** A shop in which paying fails: trace 1 is the one, and trace 2 is slow. */
export const INCIDENT = [
  spans(
    "catalog",
    times(40, (n) => ({ trace: 100 + n, name: "GET /items", ago: 100 + 30 * n, ms: 900 })),
  ),
  spans("checkout", [
    ...times(30, (n) => ({ trace: 200 + n, name: "GET /cart", ago: 100 + 30 * n })),
    ...times(8, (n) => ({ trace: 300 + n, name: "POST /pay", ago: 100 + 30 * n, ms: 20 })),
    { trace: 2, name: "POST /pay", ago: 90, ms: 4000 },
    {
      trace: 1,
      name: "POST /pay",
      ms: 300,
      error: "the bank refused",
      attrs: { "user.id": "u-7" },
    },
    {
      ...{
        trace: 1,
        id: 2,
        parent: 1,
        name: "charge card",
        ago: 59.9,
        ms: 150,
        error: "timed out",
      },
      attrs: { "server.address": "bank.example" },
      events: [
        exception("TimeoutError", "no answer in 150 ms", "TimeoutError\n  at charge (pay.js:12)"),
      ],
      links: [{ traceId: traceId(2), spanId: spanId(1) }],
    },
  ]),
  logs("checkout", [
    { body: "charging the card", trace: 1, span: 1 },
    { body: "the bank did not answer", ago: 59.8, severity: "ERROR", trace: 1, span: 2 },
    { body: "cart emptied", trace: 200, span: 1 },
  ]),
  metric("checkout", "queue.depth", "", ["gauge", {}], () => ({ asInt: 3 })),
];
