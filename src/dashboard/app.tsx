import { useEffect, useErrorBoundary } from "preact/hooks";
import { toFailure } from "../protocol/failure.ts";
import { connection, followChanges } from "./data/changes.ts";
import { type Account, session } from "./data/session.ts";
import { useValue } from "./data/value.ts";
import { ClusterPage } from "./pages/cluster.tsx";
import { ClustersPage } from "./pages/clusters.tsx";
import { GpusPage } from "./pages/gpus.tsx";
import { InfraPage } from "./pages/infra.tsx";
import { JobPage } from "./pages/job.tsx";
import { JobsPage } from "./pages/jobs.tsx";
import { ServicePage } from "./pages/service.tsx";
import { ServicesPage } from "./pages/services.tsx";
import { SignedOutPage } from "./pages/signed-out.tsx";
import { SpendPage } from "./pages/spend.tsx";
import { Confirmation, Outcome } from "./parts/confirm.tsx";
import { Help } from "./parts/help.tsx";
import { Masthead } from "./parts/masthead.tsx";
import { Page } from "./parts/page.tsx";
import { Empty, FailureNotice, Prose } from "./parts/states.tsx";
import { href, usePlace } from "./router.ts";

export function App() {
  const now = useValue(session);
  if (now.state === "starting") return <p class="starting">Signing in…</p>;
  return now.state === "in" ? <SignedIn account={now.account} /> : <SignedOutPage reason={now.reason} />;
}

function SignedIn({ account }: { account: Account }) {
  const [section = "clusters", name] = usePlace().parts;
  const isLost = useValue(connection) === "lost";
  useEffect(() => {
    const left = new AbortController();
    void followChanges(left.signal);
    return () => left.abort();
  }, []);

  return (
    <>
      <Masthead section={section} account={account} />
      <main>
        <div role="status">
          {isLost && (
            <p class="notice warn">
              <strong>The server is not answering.</strong>{" "}
              <Prose text="What you see may be out of date. This page keeps trying; if the server was restarted on this machine, `aloft dashboard` gives its new address." />
            </p>
          )}
        </div>
        <Content key={`${section}/${name}`} section={section} name={name} />
      </main>
      <Confirmation />
      <Outcome />
      <Help />
    </>
  );
}

function Content({ section, name }: { section: string; name?: string }) {
  const [bug] = useErrorBoundary();
  if (bug)
    return (
      <FailureNotice
        failure={{ ...toFailure(bug), next: "Reload the page. If this stays, please report it." }}
      />
    );
  if (section === "clusters") return name ? <ClusterPage name={name} /> : <ClustersPage />;
  if (section === "jobs" && !name) return <JobsPage />;
  if (section === "jobs" && /^\d{1,15}$/.test(name ?? "")) return <JobPage id={Number(name)} />;
  if (section === "services") return name ? <ServicePage name={name} /> : <ServicesPage />;
  if (section === "infra") return <InfraPage />;
  if (section === "spend") return <SpendPage />;
  if (section === "gpus") return <GpusPage />;
  return (
    <Page title="Not found">
      <Empty title="There is no page at this address">
        <a href={href("clusters")}>Go to the clusters</a>
      </Empty>
    </Page>
  );
}
