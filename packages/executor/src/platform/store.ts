/** Small texts that outlive the process. Either call may reject. */
export interface Store {
  read(name: string): Promise<string | undefined>;
  /** A reader gets the old text or the new, never a part. */
  write(name: string, text: string): Promise<void>;
}
