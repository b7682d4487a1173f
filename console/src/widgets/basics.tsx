// Small parts that all pages use.

import type { ComponentChildren, VNode } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";

const ICONS = {
  catalogs: "M2.5 2.5h11v4h-11zM2.5 9.5h11v4h-11zM5 4.5h.01M5 11.5h.01",
  browse: "M2.5 3h6M4.5 3v10h3M4.5 8h3M10 8h3.5M10 13h3.5",
  query: "M3 4l4 4-4 4M9 12h4.5",
  jobs: "M1.5 8h3l2-5 3 10 2-5h3",
  database: "M3 4c0-2.5 10-2.5 10 0v8c0 2.5-10 2.5-10 0zM3 4c0 2.5 10 2.5 10 0M3 8c0 2.5 10 2.5 10 0",
  table: "M2.5 3h11v10h-11zM2.5 6.5h11M6.5 6.5v6.5",
  view: "M1.5 8c3-5.5 10-5.5 13 0-3 5.5-10 5.5-13 0zM8 6.5a1.5 1.5 0 1 0 .01 0",
  chevron: "M6 4l4 4-4 4",
  plus: "M8 3v10M3 8h10",
  run: "M4.5 3l8 5-8 5z",
  stop: "M4 4h8v8h-8z",
  download: "M8 2.5v8M4.5 7l3.5 3.5 3.5-3.5M3 13.5h10",
  reload: "M13 8a5 5 0 1 1-1.5-3.6l1.5 1.6M13 2.5v3.5h-3.5",
  theme: "M13.5 9.5a5.7 5.7 0 1 1-7-7 4.7 4.7 0 0 0 7 7z",
  lock: "M3.5 7h9v6.5h-9zM5.5 7v-2a2.5 2.5 0 0 1 5 0v2",
};

export type IconName = keyof typeof ICONS;

export function Icon({ name }: { name: IconName }): VNode {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={ICONS[name]} />
    </svg>
  );
}

type ButtonProps = {
  onClick: () => void;
  children: ComponentChildren;
  icon?: IconName;
  kind?: "primary" | "danger" | "quiet";
  disabled?: boolean;
  title?: string;
};

export function Button({ icon, kind, children, ...rest }: ButtonProps): VNode {
  return (
    <button type="button" class={kind} {...rest}>
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

export function Problem({ error }: { error?: string | null }): VNode | null {
  return error ? (
    <p class="problem" role="alert">
      {error}
    </p>
  ) : null;
}

export function Empty(props: { icon: IconName; title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="empty">
      <Icon name={props.icon} />
      <h2>{props.title}</h2>
      {props.children}
    </div>
  );
}

/** What stands in for an answer that has not come. */
export function Pending({ error }: { error?: string }): VNode {
  return error ? <Problem error={error} /> : <p class="pending">Loading…</p>;
}

export function Headings({ titles }: { titles: string[] }): VNode {
  return (
    <thead>
      <tr>
        {titles.map((title) => (
          <th key={title}>{title}</th>
        ))}
      </tr>
    </thead>
  );
}

type ChoiceProps<T> = { label: string; options: readonly T[]; value: T; onChange: (value: T) => void };

/** Radio buttons that look like tabs, and so have the browser's own keys. */
export function Choice<T extends string>({ label, options, value, onChange }: ChoiceProps<T>): VNode {
  const group = useId();
  return (
    <fieldset class="choice" aria-label={label}>
      {options.map((option) => (
        <label key={option}>
          <input type="radio" name={group} checked={option === value} onChange={() => onChange(option)} />
          {option}
        </label>
      ))}
    </fieldset>
  );
}

export function Select({
  label,
  options,
  value,
  onChange,
  onFocus,
  disabled,
}: ChoiceProps<string> & { onFocus?: () => void; disabled?: boolean }): VNode {
  return (
    <select
      aria-label={label}
      value={value}
      disabled={disabled}
      onFocus={onFocus}
      onChange={(event) => onChange(event.currentTarget.value)}
    >
      {[...new Set([...options, value])].map((option) => (
        <option key={option} value={option}>
          {option || "(none)"}
        </option>
      ))}
    </select>
  );
}

export function Dialog(props: { title: string; onClose: () => void; children: ComponentChildren }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    // Closing gives the focus back to where it came from.
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} aria-label={props.title} onCancel={props.onClose}>
      <h2>{props.title}</h2>
      {props.children}
    </dialog>
  );
}
