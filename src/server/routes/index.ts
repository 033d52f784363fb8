import type { Route } from "../route.ts";

/** Every route of the API. Where two paths could match, the earlier one does. */
export const ROUTES: Route[] = [];
