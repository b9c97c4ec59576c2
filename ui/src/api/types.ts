// Short names for the types that `npm run types` derives from the server's OpenAPI document.

import type { components, paths } from "./schema";

export type Schema<Name extends keyof components["schemas"]> = components["schemas"][Name];

type Prefixed<Path> = Path extends `/api/v1/${infer Route}` ? Route : never;
/** A query's route is named without its prefix, and any other by its whole path. */
export type Route =
  Exclude<Prefixed<keyof paths>, "write"> | `/admin/v1/${"channels" | "tokens" | "ingest-rules"}`;

type Operation<R extends Route> = paths[R extends keyof paths
  ? R
  : Extract<`/api/v1/${R}`, keyof paths>]["get"];
type Parameters<R extends Route> = Operation<R>["parameters"];
type OrNone<T> = [NonNullable<T>] extends [never] ? unknown : NonNullable<T>;

/** Those of the query and of the path, together. */
export type Params<R extends Route> = OrNone<Parameters<R>["query"]> &
  OrNone<Parameters<R>["path"]>;

export type Body<R extends Route> = Operation<R>["responses"][200] extends {
  content: { "application/json": infer Json };
}
  ? Json
  : never;
