import { join } from 'node:path';
import { expect } from '@jest/globals';
import { type GuestLab, REPO } from './labs.js';

export const ENCRYPTED = { encrypted: 'true', encryptionKMSID: 'memory' };

interface Trial {
  /** The back end's package or file. */
  module: string;
  config?: object;
  classes: Record<string, string>[];
  steps: ('snapshot' | 'clone' | 'grow' | 'trim' | 'raw' | 'transfer')[];
  /** For `trim`: prints the bytes that the volume named `$0` takes. It runs in the data folder. */
  usedCommand?: string;
  mib?: number;
}

/** Takes a volume of each class through these steps while it is mounted. */
export async function expectToWorkInUse(machine: Pick<GuestLab, 'run'>, trial: Trial) {
  const program = join(REPO, 'test/lab/fixtures/in-use-trial.mjs');
  const { stdout } = await machine.run(['node', program, JSON.stringify(trial)], { stderr: ['pipe', 'inherit'] });
  expect(String(stdout).split('\n')).toHaveLength(trial.classes.length * trial.steps.length);
}
