// The filters that every list has.
import { account } from "../data/session.ts";
import { setParams, usePlace } from "../router.ts";
import { Search, Segments } from "./controls.tsx";
import { Empty } from "./states.tsx";

const OWNERS = [
  { value: "", title: "Everyone" },
  { value: "me", title: "Mine" },
];

export function useFilters() {
  const { params } = usePlace();
  const search = params.get("q") ?? "";
  const isMine = params.get("owner") === "me";
  const matches = (name: string) => name.toLowerCase().includes(search.toLowerCase());
  return { search, isMine, matches, isNarrowed: isMine || search !== "" };
}

export function Filters({ noun }: { noun: string }) {
  const { search, isMine } = useFilters();
  return (
    <>
      <Search label={`Search ${noun}`} value={search} onSearch={(q) => setParams({ q })} />
      {account()?.role !== "viewer" && (
        <Segments
          label="Owner"
          value={isMine ? "me" : ""}
          options={OWNERS}
          onChoose={(owner) => setParams({ owner })}
        />
      )}
    </>
  );
}

export function NoMatch({ noun }: { noun: string }) {
  return (
    <Empty title={`No ${noun} match`}>
      <a href={location.hash.split("?")[0]}>Clear the filters</a>
    </Empty>
  );
}
