// The places that notifications go to.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Schema } from "../../api/types";
import { pathOf, useChange } from "../../api/useChange";
import { useQuery } from "../../api/useQuery";
import { spell } from "../../format/alerts";
import { dateTime } from "../../format/time";
import { Choice, Complaint, Confirm, ForAdmins, Form, Pairs, TextField } from "../../parts/forms";
import { Loaded } from "../../parts/Loaded";
import { SECOND } from "../../state/range";

type Channel = Schema<"Channel">;
type Listed = Schema<"ListedChannel">;
type Kind = Schema<"ChannelKind">;

/** Each kind's title, and what its URL looks like. */
const KINDS: Record<Kind, [string, string]> = {
  ntfy: ["ntfy", "https://ntfy.sh/TOPIC"],
  slack: ["Slack", "https://hooks.slack.com/services/…"],
  discord: ["Discord", "https://discord.com/api/webhooks/…"],
  telegram: ["Telegram", "https://api.telegram.org/botTOKEN/sendMessage?chat_id=CHAT"],
  email: ["E-mail", "smtp://USER:PASSWORD@mail.example.com:587"],
  webhook: ["Webhook", "https://example.com/hook"],
  alertmanager: ["Alertmanager", "http://localhost:9093"],
  heartbeat: ["Heartbeat", "A URL that is requested each minute while alerting works"],
};
const OPTIONS = Object.entries(KINDS).map(([kind, [title]]) => [kind as Kind, title] as const);

export function Channels(): VNode {
  return (
    <ForAdmins to="see and change channels">
      <List />
    </ForAdmins>
  );
}

function List(): VNode {
  const answer = useQuery("/admin/v1/channels", {}, { poll: 10 * SECOND });
  const [isAdding, setAdding] = useState(false);
  return (
    <Loaded answer={answer}>
      {({ channels }) => (
        <section class="card" aria-label="Channels">
          <header>
            <h2>Channels</h2>
            <button class="primary" onClick={() => setAdding(true)}>
              New channel
            </button>
          </header>
          {isAdding && <Editor close={() => setAdding(false)} />}
          {channels.length === 0 && !isAdding && (
            <p class="blank">None yet, so no one is told of alerts</p>
          )}
          <ul class="entries">
            {channels.map((listed) => (
              <Entry key={listed.name} listed={listed} />
            ))}
          </ul>
        </section>
      )}
    </Loaded>
  );
}

function Entry({ listed }: { listed: Listed }): VNode {
  const { name, channel, version, failure } = listed;
  const [edited, setEdited] = useState<Listed>();
  const only = spell(channel.only ?? {});
  return (
    <li>
      <div>
        <p>
          {failure && <span class="state failing">failing</span>}
          <b>{name}</b>{" "}
          <small>
            {KINDS[channel.kind][0]}
            {only && ` · only ${only}`}
          </small>
        </p>
        {failure && (
          <p class="bad">
            Since {dateTime(failure.since)}: {failure.cause}
          </p>
        )}
      </div>
      {edited ? (
        <div class="wide">
          <Editor listed={edited} close={() => setEdited(undefined)} />
        </div>
      ) : (
        <div class="buttons">
          <Test channel={channel} />
          {version !== null && <button onClick={() => setEdited(listed)}>Edit</button>}
        </div>
      )}
    </li>
  );
}

function Test({ channel }: { channel: Channel }): VNode {
  const [tested, setTested] = useState<Channel>();
  const change = useChange();
  const test = () => {
    setTested(undefined);
    change.send("POST", "notifications/test", channel, () => setTested(channel));
  };
  return (
    <>
      <button type="button" disabled={change.busy} onClick={test}>
        Send a test
      </button>
      {JSON.stringify(tested) === JSON.stringify(channel) && <span role="status">Sent</span>}
      <Complaint of={change} />
    </>
  );
}

function Editor({ listed, close }: { listed?: Listed; close: () => void }): VNode {
  const [name, setName] = useState(listed?.name ?? "");
  const [draft, setDraft] = useState<Channel>(listed?.channel ?? { kind: "ntfy", url: "" });
  const [recipients, setRecipients] = useState(draft.to?.join(", ") ?? "");
  const change = useChange();
  const edit = (part: Partial<Channel>) => setDraft({ ...draft, ...part });
  const { kind, url, headers, body, from, only } = draft;
  // Only the fields of the chosen kind are sent.
  const channel: Channel = {
    kind,
    url: url.trim(),
    only: only ?? {},
    ...(kind === "email"
      ? {
          from: from ?? null,
          to: recipients
            .split(",")
            .map((one) => one.trim())
            .filter(Boolean),
        }
      : { headers: headers ?? {}, body: kind === "webhook" && body ? body : null }),
  };
  const save = () =>
    change.send("PUT", pathOf("channels", name.trim(), listed?.version ?? 0), channel, close);
  return (
    <Form label="Channel" submit={save}>
      {!listed && <TextField label="Name" required value={name} set={setName} />}
      <Choice label="Kind" options={OPTIONS} value={kind} set={(kind) => edit({ kind })} />
      <TextField
        label="URL"
        wide
        required
        hint={KINDS[kind][1]}
        value={url}
        set={(url) => edit({ url })}
      />
      {kind === "email" ? (
        <>
          <TextField label="From" required value={from} set={(from) => edit({ from })} />
          <TextField label="To" required value={recipients} set={setRecipients} />
        </>
      ) : (
        <Pairs noun="Header" pairs={headers} set={(headers) => edit({ headers })} />
      )}
      {kind === "webhook" && (
        <TextField
          label="Body, in place of Alertmanager’s JSON"
          rows={3}
          hint={'{"title": "{{ .Title }}", "message": "{{ .Text }}"}'}
          value={body}
          set={(body) => edit({ body })}
        />
      )}
      {kind !== "heartbeat" && (
        <Pairs noun="Required label" pairs={only} set={(only) => edit({ only })} />
      )}
      <div class="buttons wide">
        <button class="primary" disabled={change.busy}>
          Save
        </button>
        <Test channel={channel} />
        <button type="button" onClick={close}>
          Cancel
        </button>
        {listed && (
          <Confirm label="Delete" act={() => change.send("DELETE", pathOf("channels", name))} />
        )}
      </div>
      <Complaint of={change} />
    </Form>
  );
}
