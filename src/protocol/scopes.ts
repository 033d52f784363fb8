// How far a provider's failure reaches, by name. Failover tries nothing more within it.
import type { FailureScope } from "./failure.ts";

export const SHAPE_IN_ZONE: FailureScope = { place: "zone", shape: "same" };
export const SHAPE_IN_REGION: FailureScope = { place: "region", shape: "same" };
export const SHAPE_IN_CLOUD: FailureScope = { place: "cloud", shape: "same" };

export const MARKET_IN_REGION: FailureScope = { place: "region", shape: "market" };
export const MARKET_IN_CLOUD: FailureScope = { place: "cloud", shape: "market" };

export const WHOLE_ZONE: FailureScope = { place: "zone", shape: "any" };
export const WHOLE_REGION: FailureScope = { place: "region", shape: "any" };
export const WHOLE_CLOUD: FailureScope = { place: "cloud", shape: "any" };
export const EVERYWHERE: FailureScope = { place: "everywhere", shape: "any" };
