import { render } from "preact";
import { App } from "./app.tsx";
import { startSession } from "./data/sign-in.ts";
import { listenForShortcuts } from "./shortcuts.ts";
import "./styles/base.css";
import "./styles/frame.css";
import "./styles/parts.css";
import "./styles/charts.css";
import "./styles/logs.css";

startSession();
listenForShortcuts();
render(<App />, document.body);
