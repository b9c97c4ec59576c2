// Finding spans within a trace.

import { withoutColors } from "../../format/text";
import { UNMATCHED } from "../endpoints/unmatched";
import { type Span, httpStatusOf, pairs } from "./spans";

const [SERVER, CONSUMER] = [2, 5];

function isEndpoint({ parentId, sent: { kind } }: Span): boolean {
  return parentId === undefined || kind === SERVER || kind === CONSUMER;
}

/** Whether each word of `text` is in the span's id, names, attributes or events, in any case. */
export function mentions(span: Span | undefined, text: string): boolean {
  if (!span) return false;
  const events = span.sent.events?.map(({ name, attributes }) => [name, pairs(attributes)]);
  const parts = [span.id, span.service, span.name, pairs(span.sent.attributes), events];
  const all = withoutColors(parts.join()).toLowerCase();
  return text
    .toLowerCase()
    .split(" ")
    .every((word) => all.includes(word));
}

/** Whether a request may be one of an endpoint, whose name has `{id}` where the span has ids. */
function mayServe(span: Span, endpoint: string): boolean {
  if (endpoint === UNMATCHED) return httpStatusOf(span.sent) === 404;
  return mentions(span, endpoint.replaceAll("{id}", " "));
}

/** The span that an endpoint's name or an exception's type most likely means: the worst that fits. */
export function likeliest(
  spans: Span[],
  text: string,
  service: string | undefined,
): Span | undefined {
  const own = spans.filter((span) => !service || span.service === service);
  const named = own.filter((span) => span.name === text);
  const served = own.filter((span) => isEndpoint(span) && mayServe(span, text));
  const closest = [named.filter(isEndpoint), served, named].find((spans) => spans.length);
  const fitting = closest ?? own.filter((span) => mentions(span, text));
  return fitting.sort((a, b) => Number(b.failed) - Number(a.failed) || b.duration - a.duration)[0];
}
