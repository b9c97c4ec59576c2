import type { VNode } from "preact";
import { isAdmin } from "../../api/session";
import type { Schema } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { ForAdmins } from "../../parts/forms";
import { Loaded, sentence } from "../../parts/Loaded";
import { SECOND } from "../../state/range";
import { to } from "../../state/route";
import { BuiltinRule } from "./BuiltinRule";
import { MuteButton } from "./MuteButton";

function conditionOf({ expr, aggregate }: Schema<"Rule">): string {
  if (!aggregate) return expr ?? "";
  const { query, window, operator, threshold } = aggregate;
  const words = [...new URLSearchParams(query)].map(([name, value]) => `${name}=${value}`);
  return `${words.join(" ")} over ${window} ${operator} ${threshold}`;
}

export function Rules(): VNode {
  const answer = useQuery("alerts/rules", {}, { poll: 10 * SECOND });
  return (
    <Loaded answer={answer}>
      {({ rules, builtin, faults }) => (
        <div class="page">
          {Object.entries(faults).map(([name, fault]) => (
            <div key={name} class="notice bad" role="status">
              <p>
                <b>{name} cannot be used.</b> {sentence(fault)}
              </p>
            </div>
          ))}
          <section class="card" aria-label="Your rules">
            <header>
              <h2>Your rules</h2>
              <div class="buttons">
                <a class={`button ${isAdmin.value ? "primary" : ""}`} href={to("alerts/rule")}>
                  New rule
                </a>
              </div>
            </header>
            {rules.length === 0 && <p class="blank">None yet. The built-in rules below are on.</p>}
            <ul class="entries">
              {rules.map(({ id, name, rule, file, evaluation }) => (
                <li key={id}>
                  <div>
                    <p>
                      {!rule.enabled && <span class="state">off</span>}
                      {evaluation?.error && <span class="state failing">failing</span>}
                      <b>
                        <a href={to("alerts/rule", { id })}>{name}</a>
                      </b>{" "}
                      <small>{file}</small>
                    </p>
                    <code>{conditionOf(rule)}</code>
                    {evaluation?.error && <p class="bad">{sentence(evaluation.error)}</p>}
                  </div>
                  <MuteButton labels={{ alertname: name }} />
                </li>
              ))}
            </ul>
          </section>
          <section class="card" aria-label="Built-in rules">
            <header>
              <h2>Built-in rules</h2>
            </header>
            <ul class="entries">
              {builtin.map((rule) => (
                <BuiltinRule key={rule.name} rule={rule} />
              ))}
            </ul>
          </section>
          <ForAdmins to="change rules" />
        </div>
      )}
    </Loaded>
  );
}
