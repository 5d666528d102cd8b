// A back end's suite that lists no skips. conformance.test.ts runs it, and reads Jest's report.
import { describeConformance } from '@hawser/sdk/testing';
import { afterAll, beforeAll, describe, it } from '@jest/globals';
import { folders } from './folders.js';

describeConformance({ describe, it, beforeAll, afterAll }, 'folders', () => ({ backend: folders() }), {
  only: ['volume/create', 'fence'],
});
