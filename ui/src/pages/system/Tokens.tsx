import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { session } from "../../api/session";
import type { Schema } from "../../api/types";
import { pathOf, useChange } from "../../api/useChange";
import { useQuery } from "../../api/useQuery";
import { ago } from "../../format/time";
import { Copy } from "../../parts/Copy";
import { Choice, Complaint, Confirm, ForAdmins, Form, TextField } from "../../parts/forms";
import { Loaded } from "../../parts/Loaded";
import { type Column, Table } from "../../parts/Table";
import { signIn } from "../../state/stored";

type Role = Schema<"Role">;

const ROLES = [
  ["admin", "Admin: everything"],
  ["read", "Read: queries"],
  ["ingest", "Ingest: sending"],
] as const;

export function Tokens(): VNode {
  return (
    <section class="card" aria-label="Access">
      <header>
        <h2>Tokens</h2>
      </header>
      <ForAdmins to="manage tokens">
        <List />
      </ForAdmins>
    </section>
  );
}

function List(): VNode {
  const answer = useQuery("/admin/v1/tokens", {});
  const change = useChange();
  const isOpen = !session.value?.name;
  const [name, setName] = useState("");
  const [role, setRole] = useState<Role>(isOpen ? "admin" : "ingest");
  const [made, setMade] = useState<{ name: string; token: string }>();
  const add = () =>
    change.send("POST", "tokens", { name: name.trim(), role }, (answer) => {
      const { token } = answer as Schema<"NewToken">;
      setMade({ name, token });
      setName("");
      // The first token closes the administration, also to the one who has made it.
      if (isOpen) signIn(token, false);
    });
  const revoke = (name: string) =>
    change.send("DELETE", pathOf("tokens", name), undefined, () => setMade(undefined));
  const columns: Column<Schema<"NamedToken">>[] = [
    { title: "Name", class: "main", cell: ({ name }) => name },
    { title: "Role", cell: ({ role }) => role },
    { title: "Created", class: "minor number", cell: ({ created_at }) => ago(created_at) },
    {
      title: "Last used",
      class: "number",
      cell: ({ last_used_at }) => (last_used_at ? ago(last_used_at) : "never"),
    },
    {
      title: "Action",
      class: "number",
      cell: ({ name }) => <Confirm key={name} label="Revoke" act={() => revoke(name)} />,
    },
  ];
  return (
    <>
      <Loaded answer={answer}>
        {({ tokens }) =>
          tokens.length > 0 && <Table label="Tokens" columns={columns} rows={tokens} />
        }
      </Loaded>
      {made && (
        <div class="notice warn" role="status">
          <p>
            <b>Copy the token for {made.name} now, as it is never shown again:</b>{" "}
            <code>{made.token}</code>
          </p>
          <Copy text={made.token} />
        </div>
      )}
      <Form label="New token" submit={add}>
        <TextField label="Name" required value={name} set={setName} />
        <Choice label="Role" options={ROLES} value={role} set={setRole} />
        <button disabled={change.busy}>Add a token</button>
        {answer.data?.open_roles.includes(role) && (
          <p class="muted wide">
            This role needs no token now. From its first token on, it is refused to all who have
            none.
          </p>
        )}
        <Complaint of={change} />
      </Form>
    </>
  );
}
