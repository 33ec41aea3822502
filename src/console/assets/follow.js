// Follows one Holdover run from a web page, through any number of server replacements.
// It imports nothing, and works in Node too.

/**
 * @typedef {object} RunEvent
 * @property {string} name Such as `text`, `status` or `end`.
 * @property {string} id Give it as `after` to go on from this event.
 * @property {any} data
 */

/**
 * @typedef {object} FollowOptions
 * @property {string | URL} url Holdover's address, with its path prefix.
 * @property {string} run
 * @property {string | (() => string | Promise<string>)} [token] A view token, or a function that
 *   gets one. The function is called again if it throws, or its token is no longer accepted.
 * @property {Record<string, string>} [headers]
 * @property {string} [after]
 * @property {AbortSignal} [signal] Ends the events without an error.
 * @property {(connected: boolean) => void} [onConnection]
 * @property {(json: string) => any} [parse] In place of `JSON.parse`.
 */

/** A server is heard from every 15 s, unless it is frozen or cut off. */
const SILENCE_MS = 40_000;
/** It gives up when so many new tokens in a row are refused. */
const MOST_REFUSALS = 3;
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 2_000;

/** An error of the API. `code` is stable. */
export class Problem extends Error {
  /** @param {{status: number, code?: string, detail?: string}} problem */
  constructor({ status, code = "unknown", detail = `The server answered ${status}.` }) {
    super(detail);
    this.name = "Problem";
    this.status = status;
    this.code = code;
  }

  /** @param {Response} response It may be a proxy's, with any body. */
  static async of(response) {
    const body = await response.json().catch(() => ({}));
    return new Problem({ ...body, status: response.status });
  }

  /** Whether another try, or another server, may do better. */
  get passing() {
    return this.code !== "unreadable" && (this.status >= 500 || [408, 429].includes(this.status));
  }
}

/**
 * Yields each event of a run once and in order, up to `end`. It reconnects for as long as it takes,
 * and throws a {@link Problem} only if it is refused.
 *
 * @param {FollowOptions} options
 * @returns {AsyncGenerator<RunEvent, void>}
 */
export async function* follow(options) {
  const { run, token, signal, onConnection, parse = JSON.parse } = options;
  const base = String(options.url).replace(/\/+$/, "");
  const events = new URL(`${base}/v1/runs/${encodeURIComponent(run)}/events`, globalThis.location?.href);
  let after = options.after;
  let bearer = typeof token === "function" ? undefined : token;
  let pause = FIRST_PAUSE_MS;
  let refusals = 0;

  while (!signal?.aborted) {
    const connection = new AbortController();
    const close = () => connection.abort();
    signal?.addEventListener("abort", close);
    try {
      if (typeof token === "function") bearer ??= await token();
      if (after) events.searchParams.set("after", after);
      const headers = { ...options.headers, ...(bearer && { Authorization: `Bearer ${bearer}` }) };
      const request = fetch(events, { headers, signal: connection.signal, cache: "no-store" });
      const response = await unlessSilent(request, close);
      if (!response.ok || !response.body) throw await Problem.of(response);
      refusals = 0;
      onConnection?.(true);

      for await (const { event, id, data } of frames(response.body, close)) {
        if (signal?.aborted) return;
        if (event === "problem") throw new Problem(JSON.parse(data));
        after = id;
        pause = FIRST_PAUSE_MS;
        yield { name: event, id, data: parse(data) };
        if (event === "end") return;
      }
    } catch (error) {
      if (error instanceof Problem && !error.passing) {
        if (error.status !== 401 || typeof token !== "function" || ++refusals >= MOST_REFUSALS) throw error;
        bearer = undefined;
      }
    } finally {
      signal?.removeEventListener("abort", close);
      close();
    }
    if (signal?.aborted) return;
    onConnection?.(false);
    // Uneven, so that the viewers of a dead server do not all return at once.
    await new Promise((resolve) => setTimeout(resolve, pause * (0.5 + Math.random())));
    pause = Math.min(pause * 2, LONGEST_PAUSE_MS);
  }
}

/**
 * @template T
 * @param {Promise<T>} reply
 * @param {() => void} close
 */
function unlessSilent(reply, close) {
  const timer = setTimeout(close, SILENCE_MS);
  return reply.finally(() => clearTimeout(timer));
}

/**
 * Server-sent events, as Holdover writes them. `EventSource` cannot send a token.
 *
 * @param {NonNullable<Response["body"]>} body
 * @param {() => void} close
 * @returns {AsyncGenerator<Record<string, string>, void>}
 */
async function* frames(body, close) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await unlessSilent(reader.read(), close);
    if (done) return;
    const blocks = (unfinished + value).split("\n\n");
    unfinished = blocks.pop() ?? "";
    for (const block of blocks) {
      const fields = block.split("\n").map((line) => /^(\w+): (.*)$/s.exec(line)?.slice(1) ?? []);
      const frame = Object.fromEntries(fields);
      if (frame.event) yield frame;
    }
  }
}

/**
 * @typedef {object} Message
 * @property {"user" | "agent"} role
 * @property {string} text
 * @property {boolean} preview The text may have holes, and will be replaced.
 */

/** Puts what the user and the agent said together from a run's events. */
export class Conversation {
  /** @type {Message[]} */
  messages = [];
  /** @type {Map<number, Message>} */
  #numbered = new Map();

  /**
   * @param {RunEvent} event
   * @returns {Message | undefined} The message that it began or changed.
   */
  add({ name, data }) {
    if (name === "prompt" || name === "steer") return this.#begin("user", data.text);
    if (name !== "text" && name !== "preview") return undefined;
    const message = this.#numbered.get(data.message) ?? this.#begin("agent", "");
    this.#numbered.set(data.message, message);
    if (message.preview && name === "text") message.text = "";
    message.preview = name === "preview";
    message.text += data.text;
    return message;
  }

  /**
   * @param {Message["role"]} role
   * @param {string} text
   */
  #begin(role, text) {
    const message = { role, text, preview: false };
    this.messages.push(message);
    return message;
  }
}
