import { after, before, describe, it } from 'node:test';
import { describeConformance } from '@hawser/sdk/testing';
import backend from '../dist/index.js';

describeConformance({ describe, it, beforeAll: before, afterAll: after }, 'acme', { backend });
