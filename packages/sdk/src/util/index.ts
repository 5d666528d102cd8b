// `@hawser/sdk/util`: small tools for waiting, retrying and limiting, which all honour an `AbortSignal`.
export { backOff } from './back-off.js';
export { cleanUp } from './clean-up.js';
export { digest } from './digest.js';
export { fetchWithRetry } from './http.js';
export { Loop, type LoopSettings } from './loop.js';
export { PagedListing } from './paged-listing.js';
export { Semaphore } from './semaphore.js';
export { readFrom, writeTo } from './streams.js';
export { abortable, poll, sleep, waitUntil, withTimeout } from './time.js';
