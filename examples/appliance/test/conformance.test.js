import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, before, describe, it } from 'node:test';
import { describeConformance } from '@hawser/sdk/testing';
import backend from '../dist/index.js';
import { startAppliance } from '../server/dist/appliance.js';

// Replace this with the address and secrets of an appliance that you can spare.
const dir = mkdtempSync(join(tmpdir(), 'appliance-'));
const { config, stop } = await startAppliance({ dir });

// The checks that do not apply yet. Any other skip fails. Take a check off the list when you add its ability.
const expectedSkips = ['clone', 'order/origin-clone', 'order/clone-origin', 'interrupt/clone', 'pool/space'];

describe('the appliance', () => {
  after(() => stop().finally(() => rmSync(dir, { recursive: true })));
  const runner = { describe, it, beforeAll: before, afterAll: after };
  describeConformance(runner, 'acme', { backend, config, pageSize: 3 }, { expectedSkips });
});
