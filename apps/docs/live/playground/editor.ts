import { javascript } from "@codemirror/lang-javascript";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { setDiagnostics } from "@codemirror/lint";
import { keymap } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { basicSetup, EditorView } from "codemirror";
import type { Problem } from "./evaluate.js";

export interface Editor {
  /** Undo brings back the text that this replaces. */
  setText(text: string): void;
  mark(problem: Problem | undefined): void;
  destroy(): void;
}

export interface EditorEvents {
  onEdit(text: string): void;
  onRun(): void;
}

/** The site's own colours, so that the editor follows its light and dark themes. */
const COLOURS = [
  syntaxHighlighting(
    HighlightStyle.define([
      { tag: tags.keyword, color: "var(--vp-c-danger-1)" },
      { tag: [tags.string, tags.number, tags.bool], color: "var(--live-blue)" },
      { tag: tags.function(tags.propertyName), color: "var(--vp-c-brand-1)" },
      { tag: tags.comment, color: "var(--vp-c-text-2)" },
    ]),
  ),
  EditorView.theme({
    "&": { maxHeight: "70vh", fontSize: "13px" },
    ".cm-scroller": { fontFamily: "var(--vp-font-family-mono)", lineHeight: "1.6" },
    ".cm-gutters, .cm-tooltip, .cm-panels": {
      border: "0",
      color: "var(--vp-c-text-2)",
      background: "var(--vp-c-bg-alt)",
    },
    ".cm-activeLine, .cm-activeLineGutter": { background: "var(--vp-c-default-soft)" },
    ".cm-cursor": { borderLeftColor: "var(--vp-c-text-1)" },
    ".cm-selectionBackground": { background: "rgb(200 140 40 / 30%) !important" },
  }),
];

export function createEditor(parent: Element, doc: string, { onEdit, onRun }: EditorEvents): Editor {
  function run(): boolean {
    onRun();
    return true;
  }
  const view = new EditorView({
    parent,
    doc,
    extensions: [
      keymap.of(["Ctrl-Enter", "Meta-Enter"].map((key) => ({ key, run }))),
      basicSetup,
      javascript(),
      COLOURS,
      EditorView.contentAttributes.of({ "aria-label": "Program" }),
      EditorView.updateListener.of(({ docChanged, state }) => docChanged && onEdit(state.doc.toString())),
    ],
  });
  return {
    setText(insert) {
      if (insert !== view.state.doc.toString())
        view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } });
    },
    mark(problem) {
      const { doc } = view.state;
      const line = problem?.line && doc.line(Math.min(problem.line, doc.lines));
      const marks = line
        ? [{ from: line.from, to: line.to, severity: "error", message: problem.problem } as const]
        : [];
      view.dispatch(setDiagnostics(view.state, marks));
    },
    destroy: () => view.destroy(),
  };
}
