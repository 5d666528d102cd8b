import { after, before, describe, it } from 'node:test';
import { describeConformance } from '@hawser/sdk/testing';
import backend from '../dist/index.js';

// The checks that do not apply yet. Any other skip fails. Take a check off the list when you add its ability.
const expectedSkips = [
  ...['grant', 'fence', 'expand', 'snapshot', 'clone', 'order'],
  ...['delete', 'expand', 'snapshot', 'delete-snapshot', 'restore', 'clone'].map((name) => `interrupt/${name}`),
];

describeConformance({ describe, it, beforeAll: before, afterAll: after }, 'acme', { backend }, { expectedSkips });
