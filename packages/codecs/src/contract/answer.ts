/** A result that comes now or later. One that is ready costs no promise. */
export type Answer<Value> = Value | Promise<Value>;

/** Goes on from an answer: at once if it is ready. */
export function after<Value, Next>(answer: Answer<Value>, next: (value: Value) => Answer<Next>): Answer<Next> {
  return answer instanceof Promise ? answer.then(next) : next(answer);
}
