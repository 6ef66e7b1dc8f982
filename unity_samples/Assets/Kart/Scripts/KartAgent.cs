using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;

namespace MlaToolkit.Samples
{
    /// <summary>
    /// A kart that drives from checkpoint to checkpoint, by the rules of the built-in racecar mock.
    /// It observes the bearing of the next checkpoint and its own speed, and it steers and
    /// accelerates. It moves once for each decision, so leave Take Actions Between Decisions off.
    /// </summary>
    public class KartAgent : Agent
    {
        const int Steering = 0;
        const int Throttle = 1;

        const float MetreReward = 0.25f;
        const float RadianReward = 0.4f;
        const float CheckpointReward = 0.1f;
        const float OffRoadReward = -1f;

        [SerializeField] KartTrack track;

        [Tooltip("Radians in a decision, at full lock.")]
        [SerializeField] float sharpestTurn = 0.6f;

        [Tooltip("Metres in a decision, at full throttle.")]
        [SerializeField] float topSpeed = 1f;

        [Tooltip("The share of the sharpest turn that is lost at top speed.")]
        [SerializeField, Range(0f, 1f)] float understeer = 0.3f;

        [Tooltip("The share of the way to the throttle's speed that one decision covers.")]
        [SerializeField, Range(0f, 1f)] float pickup = 0.5f;

        [Tooltip("Decisions after which the episode is interrupted.")]
        [SerializeField] int timeLimit = 100;

        // The track's X and Z are x and y here. Angles run anticlockwise from X, seen from above.
        Vector2 position;
        float heading;
        float speed;
        int decisions;

        Vector2 Forward => new Vector2(Mathf.Cos(heading), Mathf.Sin(heading));

        /// <summary>Radians to the next checkpoint, positive to the left.</summary>
        float Bearing => Vector2.SignedAngle(Forward, track.Next - position) * Mathf.Deg2Rad;

        public override void OnEpisodeBegin()
        {
            if (track.Passed > 0)
            {
                Academy.Instance.StatsRecorder.Add("Kart/Checkpoints", track.Passed);
            }

            track.BeginRoute();
            position = track.Last;
            Vector2 ahead = track.Next - position;
            heading = Mathf.Atan2(ahead.y, ahead.x) + Random.Range(-0.8f, 0.8f);
            speed = 0f;
            decisions = 0;
            ShowPose();
        }

        public override void CollectObservations(VectorSensor sensor)
        {
            sensor.AddObservation((float)System.Math.Tanh(Bearing));
            sensor.AddObservation(speed / topSpeed);
        }

        public override void OnActionReceived(ActionBuffers actions)
        {
            float turn = Scaled(actions.ContinuousActions[Steering], sharpestTurn);
            float wantedSpeed = Scaled(actions.ContinuousActions[Throttle], topSpeed);
            float reward = Drive(turn, wantedSpeed);

            if (!track.IsOnRoad(position))
            {
                AddReward(OffRoadReward);
                EndEpisode();
                return;
            }

            AddReward(reward);
            if (++decisions >= timeLimit)
            {
                // Not EndEpisode, which would teach that nothing more can be earned from here.
                EpisodeInterrupted();
            }
        }

        public override void Heuristic(in ActionBuffers actionsOut)
        {
            ActionSegment<float> actions = actionsOut.ContinuousActions;
            actions[Steering] = -Input.GetAxis("Horizontal");
            actions[Throttle] = Input.GetAxis("Vertical");
        }

        /// <summary>Maps an action to the game's range. Unity neither clamps nor scales.</summary>
        static float Scaled(float action, float limit)
        {
            return ScaleAction(Mathf.Clamp(action, -1f, 1f), -limit, limit);
        }

        /// <summary>Moves the kart, and returns the reward for its progress.</summary>
        float Drive(float turn, float wantedSpeed)
        {
            float distanceBefore = Vector2.Distance(position, track.Next);
            float bearingBefore = Mathf.Abs(Bearing);

            speed += pickup * (wantedSpeed - speed);
            heading += turn * (1f - understeer * Mathf.Abs(speed / topSpeed));
            position += Forward * speed;
            ShowPose();

            float reward = MetreReward * (distanceBefore - Vector2.Distance(position, track.Next));
            reward += RadianReward * (bearingBefore - Mathf.Abs(Bearing));
            return track.TryPass(position) ? reward + CheckpointReward : reward;
        }

        void ShowPose()
        {
            transform.localPosition = KartTrack.OnGround(position);
            transform.localRotation = Quaternion.LookRotation(KartTrack.OnGround(Forward));
        }
    }
}
