import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { folders } from './folders.js';

const ODD = { nothing: undefined, null: null, text: 'text', symbol: Symbol('odd'), bare: Object.create(null) };

describe('a back end that misbehaves fails that one call', () => {
  const dataDir = mkdtempSync(join(tmpdir(), 'misbehaving-'));
  let engine;
  const create = (name, caller?) =>
    engine.controller.createVolume({ name, usages: [{ mode: 'ReadWriteOnce' }] }, caller);

  beforeAll(async () => {
    const backend = folders({
      create(spec, call) {
        if (spec.name in ODD) throw ODD[spec.name];
        if (spec.name === 'empty-handed') return undefined;
        return spec.name === 'silent' ? new Promise(() => undefined) : super.create(spec, call);
      },
    });
    engine = await startEngine({ backend, dataDir, log: createLogger('silent') });
  });

  afterAll(async () => {
    await engine.stop(0);
    rmSync(dataDir, { recursive: true });
  });

  it.each([...Object.keys(ODD), 'empty-handed'])('%s', async (name) => {
    await expect(create(name)).rejects.toMatchObject({ code: 'Internal', message: expect.stringMatching(/\w/) });
    await expect(create(`after-${name}`)).resolves.toMatchObject({ name: `after-${name}` });
  });

  it('by never answering', async () => {
    await expect(create('silent', { timeoutMs: 100 })).rejects.toThrow(/timed out, creating for/);
    await expect(create('after-silent')).resolves.toMatchObject({ name: 'after-silent' });
  });
});
