import type { VNode } from "preact";
import { useId, useState } from "preact/hooks";
import { withoutColors } from "../../format/text";

const SHOWN_MAX = 12;

interface Props {
  label: string;
  text: string;
  options: string[];
  onText: (text: string) => void;
  /** With an option, or else with the text as it was typed. */
  onPick: (text: string, isOption: boolean) => void;
  /** So that options are asked for only when someone looks. */
  onActive: (active: boolean) => void;
  /** A pasted trace id is text here, and opens nothing. */
  literal?: boolean;
  /** The server left some options out for their size. */
  cut?: boolean | undefined;
}

/** A text box with completion. */
export function Combo(props: Props): VNode {
  const { label, text, options, onText, onPick, onActive, literal, cut } = props;
  const id = useId();
  const [open, setOpen] = useState(false);
  const [index, setIndex] = useState(-1);
  const shown = open ? options.slice(0, SHOWN_MAX) : [];
  const show = (open: boolean) => {
    setOpen(open);
    setIndex(-1);
  };
  const pick = (option: string | undefined) => {
    // Half a condition, such as `key=`, goes on to its values.
    show(option?.endsWith("=") ?? false);
    onPick(option ?? text, option !== undefined);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move) {
      setOpen(true);
      setIndex(Math.max(-1, Math.min(shown.length - 1, index + move)));
    } else if (event.key === "Enter") pick(shown[index]);
    else if (event.key === "Escape") show(false);
    else return;
    event.preventDefault();
  };
  const focus = (active: boolean) => () => {
    show(active);
    onActive(active);
  };
  return (
    <div class="combo">
      <input
        role="combobox"
        aria-label={label}
        placeholder={label}
        aria-autocomplete="list"
        aria-expanded={shown.length > 0}
        aria-controls={id}
        aria-activedescendant={index in shown ? `${id}-${index}` : undefined}
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
        data-literal={literal}
        value={text}
        onInput={(event) => {
          show(true);
          onText(event.currentTarget.value);
        }}
        onKeyDown={onKeyDown}
        onClick={() => setOpen(true)}
        onFocus={focus(true)}
        onBlur={focus(false)}
      />
      <ul
        id={id}
        role="listbox"
        hidden={!shown.length && !(open && cut)}
        onMouseDown={(event) => event.preventDefault()}
      >
        {shown.map((option, i) => (
          <li
            key={option}
            id={`${id}-${i}`}
            role="option"
            aria-selected={i === index}
            onClick={() => pick(option)}
          >
            {withoutColors(option)}
          </li>
        ))}
        {open && cut && (
          <li role="option" aria-disabled class="muted">
            Too large to offer all; type any other
          </li>
        )}
      </ul>
    </div>
  );
}

/** Those that hold `text`, with those that begin with it first. */
export function matching(options: string[], text: string): string[] {
  const place = (option: string) => withoutColors(option).toLowerCase().indexOf(text.toLowerCase());
  return [...options.filter((one) => place(one) === 0), ...options.filter((one) => place(one) > 0)];
}
