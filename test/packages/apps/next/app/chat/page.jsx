"use client";

import { useChat } from "@ai-sdk/react";
import { createChatTransport } from "@plumbline/llm/chat-transport";
import { useState } from "react";

export default function Chat() {
  const [text, setText] = useState("");
  const { messages, sendMessage, status, error } = useChat({
    transport: createChatTransport({ model: "HuggingFaceTB/SmolLM2-135M-Instruct", maxOutputTokens: 100 }),
  });

  function send(event) {
    event.preventDefault();
    sendMessage({ text });
    setText("");
  }

  return (
    <form onSubmit={send}>
      {messages.map(({ id, role, parts }) => (
        <p key={id}>
          {role}: {parts.map((part) => part.text).join("")}
        </p>
      ))}
      {error && <p role="alert">{error.message}</p>}
      <input value={text} onChange={(event) => setText(event.target.value)} />
      <button type="submit" disabled={!text || status === "submitted" || status === "streaming"}>
        Send
      </button>
    </form>
  );
}
