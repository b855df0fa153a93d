import DefaultTheme from "vitepress/theme";
import "./theme.css";
import "./live.css";
import "./landing.css";

export default DefaultTheme;
