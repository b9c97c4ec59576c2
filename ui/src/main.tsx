import { render } from "preact";
import "./styles/base.css";
import "./styles/shell.css";
import "./styles/parts.css";
import "./styles/chart.css";
import "./styles/forms.css";
// After those, so that a page's own styles win.
import { App } from "./shell/App";

const root = document.getElementById("app");
if (root) render(<App />, root);
