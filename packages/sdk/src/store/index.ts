// `@hawser/sdk/store`: for writing a store.
export type { Collection, Entry, Json, Query, RecordTable, Store, StoredValue, Write } from '../contracts/store.js';
export { runLeadership, type Candidacy, type LeaseTerms } from './leadership.js';
export { pingStore } from './ping.js';
