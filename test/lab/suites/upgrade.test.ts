// Guards the two promises of docs/upgrading.md. Only `-t 'ceph'` starts a lab.
import { beforeAll, describe } from '@jest/globals';
import { LAB_START_MS, install } from '../labs.js';
import { buildRelease } from '../release.js';
import { cephTests } from './upgrade/ceph.js';
import { interfaceTests } from './upgrade/interfaces.js';
import { localTests } from './upgrade/local.js';

beforeAll(() => Promise.all([install('host'), buildRelease()]), LAB_START_MS);

describe('interfaces', interfaceTests);
describe('local', localTests);
describe('ceph', cephTests);
