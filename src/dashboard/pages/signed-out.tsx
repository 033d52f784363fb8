import { useEffect, useRef, useState } from "preact/hooks";
import { type Failure, toFailure } from "../../protocol/failure.ts";
import { signIn } from "../data/sign-in.ts";
import { Brand } from "../parts/masthead.tsx";
import { FailureNotice } from "../parts/states.tsx";

export function SignedOutPage({ reason }: { reason?: string }) {
  const input = useRef<HTMLInputElement>(null);
  const [failure, setFailure] = useState<Pick<Failure, "message">>();
  useEffect(() => {
    document.title = "Sign in · Aloft";
  }, []);

  function onSubmit(event: Event): void {
    event.preventDefault();
    const token = input.current?.value.trim() ?? "";
    if (/^aloft_[!-~]+$/.test(token)) {
      signIn({ token, isPasted: true }).catch((error) => setFailure({ message: toFailure(error).message }));
    } else {
      setFailure({ message: "That is not a token. A token is one word that begins with `aloft_`." });
    }
  }

  return (
    <main class="door">
      <Brand />
      <h1>Sign in to the dashboard</h1>
      {reason && <FailureNotice failure={{ message: reason }} tone="warn" isNews />}
      <p>Run this in a terminal. It opens a link that signs you in.</p>
      <code class="command">aloft dashboard</code>
      <form onSubmit={onSubmit}>
        <label for="token">Or paste a token</label>
        <div class="tools">
          <input id="token" ref={input} type="password" autocomplete="off" placeholder="aloft_…" required />
          <button type="submit" class="primary">
            Sign in
          </button>
        </div>
        {failure && <FailureNotice failure={failure} isNews />}
        <p class="footnote">
          An admin issues one with <code>aloft tokens create</code>. It is forgotten when you close the
          dashboard.
        </p>
      </form>
    </main>
  );
}
