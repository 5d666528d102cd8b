// Cheaper equivalents of what Node.js does slowly, and a schedule does thousands of times.
import crypto from 'node:crypto';
import os from 'node:os';
import { NodeKey } from '../../packages/sdk/src/cluster/sealing.js';

class LightSignal {
  aborted = false;
  reason;
  private listeners = [];

  static any(signals) {
    const any = new LightSignal();
    for (const signal of signals) {
      if (signal.aborted) any.abort(signal.reason);
      else signal.addEventListener('abort', () => any.abort(signal.reason));
    }
    return any;
  }

  addEventListener(_type, listener) {
    if (!this.listeners.includes(listener)) this.listeners.push(listener);
  }

  removeEventListener(_type, listener) {
    const { listeners } = this;
    const index = listeners.indexOf(listener);
    if (index < 0) return;
    for (let at = index + 1; at < listeners.length; at++) listeners[at - 1] = listeners[at];
    listeners.pop();
  }

  throwIfAborted() {
    if (this.aborted) throw this.reason;
  }

  /** For `setMaxListeners` of `node:events`. */
  setMaxListeners() {
    return this;
  }

  abort(reason) {
    if (this.aborted) return;
    this.aborted = true;
    this.reason = reason;
    // One listener may remove a later one, which is then not called.
    for (const listener of [...this.listeners]) if (this.listeners.includes(listener)) listener();
  }
}

const ABORTED = new DOMException('This operation was aborted', 'AbortError');

class LightController {
  readonly signal = new LightSignal();

  abort(reason = ABORTED) {
    this.signal.abort(reason);
  }
}

const MAX_DIGESTS = 5000;

/** Most texts that are hashed are the same few names. */
function remembering(hash) {
  const digests = new Map();
  return (algorithm, text, ...rest) => {
    if (algorithm !== 'sha256' || typeof text !== 'string' || rest.length > 0) return hash(algorithm, text, ...rest);
    if (digests.size > MAX_DIGESTS) digests.clear();
    if (!digests.has(text)) digests.set(text, hash(algorithm, text));
    return digests.get(text);
  };
}

/** Not for transfers, which hand signals to Node.js's streams, and need a key for each node. */
export function takeShortcuts() {
  Object.defineProperties(globalThis, {
    AbortController: { value: LightController },
    AbortSignal: { value: LightSignal },
  });
  const key = NodeKey.temporary();
  NodeKey.open = async () => key;
  crypto.hash = remembering(crypto.hash);
  os.networkInterfaces = () => ({});
}
