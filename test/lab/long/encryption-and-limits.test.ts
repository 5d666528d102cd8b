// What the engine adds to every block volume, on the node that has a device mapper and cgroup v2.
import { afterAll, beforeAll, describe } from '@jest/globals';
import { LAB_START_MS } from '../labs.js';
import { Cluster } from './encryption-and-limits/cluster.js';
import { encryptionTests } from './encryption-and-limits/encryption.js';
import { limitTests } from './encryption-and-limits/limits.js';

const lab = new Cluster();

beforeAll(
  lab.noted(() => lab.start()),
  LAB_START_MS,
);

afterAll(() => lab.stop(), 120_000);

describe('I/O limits', () => limitTests(lab));
describe('encryption', () => encryptionTests(lab));
