import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { href, SECTIONS } from "../router.ts";

interface PageProps {
  title: string;
  /** The section that lists this thing. */
  under?: (typeof SECTIONS)[number]["name"];
  /** Beside the title. */
  aside?: ComponentChildren;
  tools?: ComponentChildren;
  children: ComponentChildren;
}

export function Page({ title, under, aside, tools, children }: PageProps) {
  const heading = useRef<HTMLHeadingElement>(null);
  const parent = SECTIONS.find(({ name }) => name === under);
  useEffect(() => {
    document.title = `${title} · Aloft`;
  }, [title]);
  // As after a real page load, the keyboard and screen readers begin at the top of the new content.
  useLayoutEffect(() => {
    heading.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, []);
  return (
    <>
      <div class="page-head">
        <div class="title">
          {parent && (
            <a class="parent" href={href(parent.name)}>
              {parent.title}
            </a>
          )}
          <h1 ref={heading} tabIndex={-1}>
            {title}
          </h1>
          {aside}
        </div>
        <div class="tools">{tools}</div>
      </div>
      {children}
    </>
  );
}

export function Section({ title, tools, children }: Pick<PageProps, "title" | "tools" | "children">) {
  return (
    <section>
      <div class="section-head">
        <h2>{title}</h2>
        <div class="tools">{tools}</div>
      </div>
      {children}
    </section>
  );
}

/** Those with nothing to say are left out. */
export function Facts({ facts, isLarge }: { facts: Record<string, ComponentChildren>; isLarge?: boolean }) {
  return (
    <dl class={isLarge ? "facts large" : "facts"}>
      {Object.entries(facts)
        .filter(([, value]) => value || value === 0)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
